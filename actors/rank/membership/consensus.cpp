#include "actors/rank/membership/consensus.hpp"

#include "actors/rank/interruption.hpp"
#include "runtime/system/ranks_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <span>

namespace antiphon {

// A peer that has shut down or never connected is not reported, since the others see that too.
Consensus::Report Consensus::report_of(const Departure* departure, FrameKind kind) noexcept {
  // A promise does not report a member that has evicted its sender. Otherwise an evicted rank could
  // make a leader that has not heard of the eviction disconnect from all the others.
  if (departure == nullptr ||
      (departure->code == ErrorCode::excluded && kind == FrameKind::promise)) {
    return Report::nothing;
  }
  return departure->state == PeerState::exited ? Report::exited
         : departure->may_be_alive()           ? Report::unreachable
                                               : Report::nothing;
}

void Consensus::join(std::shared_ptr<const Members> members, Choose choose, ConsensusValue input) {
  choose_ = choose;
  input_ = std::move(input);
  must_promise_ = true;
  failure_.reset();
  if (!std::exchange(members_, std::move(members))) {
    for (const auto& [peer, promise] : promises_) {
      accept_reports(peer, promise.reports);
    }
  }
}

void Consensus::on_frame(PeerId peer, const Frame& frame) {
  const auto header = header_of<ConsensusHeader>(frame);
  Bytes body = frame.body;
  const bool is_from_leader = leader_ >= 0 && members_->peer(leader_) == peer;
  if (header.kind == FrameKind::no_quorum) {
    if (is_from_leader) {
      on_no_quorum(peer, error_of(body));
    }
    return;
  }
  Contents contents{take_array<Report>(body, header.report_count),
                    {header.ballot, take_array<std::byte>(body, header.value_bytes)},
                    {body.begin(), body.end()}};
  if (header.kind == FrameKind::prepare || header.kind == FrameKind::promise) {
    waiting_peers_.insert(peer);
  }
  if (members_) {
    accept_reports(peer, contents.reports);
  }
  if (header.kind == FrameKind::promise) {
    promises_[peer] = std::move(contents);
  } else if (header.kind == FrameKind::accepted && header.ballot == accepted_.ballot) {
    accepted_by_.insert(peer);
  } else if (header.kind == FrameKind::propose && is_from_leader) {
    accepted_ = std::move(contents.proposal);
    send_to(peer, FrameKind::accepted);
  } else if (header.kind == FrameKind::decided && members_) {
    accepted_ = std::move(contents.proposal);
    decide();
  }
}

// An evicted leader's failure concerns only that leader, so the next survivor takes over.
void Consensus::on_no_quorum(PeerId leader, const Error& reason) {
  failure_ = lack_of_quorum();
  if (!failure_ && reason.code() == ErrorCode::excluded) {
    detector_.accept_report(leader, /*has_exited=*/false, "was lost: other ranks have evicted it");
  } else if (!failure_) {
    failure_ = reason;
  }
}

// So a member that accepts a proposal has disconnected from every live rank that it leaves out.
void Consensus::accept_reports(PeerId from, std::span<const Report> reports) {
  const int count = std::min(members_->size(), static_cast<int>(reports.size()));
  for (int rank = 0; rank < count; ++rank) {
    const Report report = reports[static_cast<std::size_t>(rank)];
    if (report != Report::nothing && rank != members_->rank() && members_->peer(rank) != from) {
      const bool has_exited = report == Report::exited;
      detector_.accept_report(
          members_->peer(rank), has_exited,
          fmt::format("was lost: {} {}", state_.directory.describe(from),
                      has_exited ? "knows that its process ended" : "cannot reach it"));
    }
  }
}

void Consensus::advance() {
  if (auto error = members_ && !is_decided_ ? lack_of_resources() : std::nullopt) {
    failure_ = std::move(error);
  } else if (members_ && !is_decided_) {
    const int earlier_leader = leader_;
    for (leader_ = 0; departure_of(leader_) != nullptr;) {
      ++leader_;
    }
    const bool is_new_leader = leader_ != earlier_leader;
    if (earlier_leader >= 0 && is_new_leader) {
      state_.peers.connect_all(
          *members_);  // Otherwise each further leader would take its own timeout.
    }
    if (leader_ == members_->rank()) {
      for (const PeerId peer : is_new_leader ? other_survivors() : std::vector<PeerId>()) {
        send_to(peer, FrameKind::prepare);
      }
      lead();
    } else if (std::exchange(must_promise_, false) || is_new_leader) {
      send_to(members_->peer(leader_), FrameKind::promise);
    }
  }
}

void Consensus::lead() {
  if (auto error = lack_of_quorum()) {
    std::vector<std::byte> body;
    append(body, *error);
    for (const PeerId peer : std::exchange(waiting_peers_, {})) {
      state_.peers.send_frame(
          peer,
          ConsensusHeader{.kind = FrameKind::no_quorum, .sequence = sequence_, .number = number_},
          body);
    }
    failure_ = std::move(error);
    return;
  }
  const std::vector<PeerId> others = other_survivors();
  if (!std::ranges::all_of(others, [this](PeerId peer) { return promises_.contains(peer); })) {
    return;
  }
  if ((proposals_made_ == 0 || others != proposed_to_) && !propose(others)) {
    return;
  }
  if (std::ranges::all_of(others, [this](PeerId peer) { return accepted_by_.contains(peer); })) {
    decide();
  }
}

bool Consensus::propose(const std::vector<PeerId>& others) {
  if (proposals_made_ == 0) {
    for (const auto& [peer, promise] : promises_) {
      accepted_ = promise.proposal.ballot > accepted_.ballot ? promise.proposal : accepted_;
    }
    must_keep_value_ = accepted_.ballot != 0;
  }
  // Only this leader can decide its own proposals, so it may change them.
  if (!must_keep_value_) {
    std::vector<const ConsensusValue*> inputs(static_cast<std::size_t>(members_->size()));
    inputs[static_cast<std::size_t>(leader_)] = &input_;
    for (const PeerId peer : others) {
      inputs[static_cast<std::size_t>(members_->rank_of(peer))] = &promises_.at(peer).input;
    }
    auto value = choose_(inputs);
    if (!value) {
      return false;
    }
    accepted_.value = std::move(*value);
  }
  accepted_.ballot = (static_cast<std::uint64_t>(leader_) << 32U) + ++proposals_made_;
  proposed_to_ = others;
  accepted_by_.clear();
  for (const PeerId peer : others) {
    send_to(peer, FrameKind::propose);
  }
  return true;
}

void Consensus::decide() {
  is_decided_ = true;
  for (const auto& [peer, promise] : promises_) {
    waiting_peers_.insert(peer);
  }
  for (const PeerId peer : waiting_peers_) {
    send_to(peer, FrameKind::decided);
  }
}

void Consensus::send_to(PeerId peer, FrameKind kind) {
  ConsensusHeader header{
      .kind = kind, .sequence = sequence_, .number = number_, .ballot = accepted_.ballot};
  std::vector<std::byte> body;
  if (kind != FrameKind::prepare && kind != FrameKind::accepted) {
    header.report_count = static_cast<std::uint16_t>(members_->size());
    header.value_bytes = static_cast<std::uint32_t>(accepted_.value.size());
    for (int rank = 0; rank < members_->size(); ++rank) {
      body.push_back(static_cast<std::byte>(report_of(departure_of(rank), kind)));
    }
    append(body, accepted_.value);
  }
  if (kind == FrameKind::promise) {
    append(body, input_);
  }
  state_.peers.send_frame(peer, header, body);
}

std::vector<PeerId> Consensus::other_survivors() const {
  std::vector<PeerId> survivors;
  for (int rank = 0; rank < members_->size(); ++rank) {
    if (rank != members_->rank() && departure_of(rank) == nullptr) {
      survivors.push_back(members_->peer(rank));
    }
  }
  return survivors;
}

// A member that this rank had no descriptor for is not at fault, and must not be left out.
std::optional<Error> Consensus::lack_of_resources() const {
  for (int rank = 0; rank < members_->size(); ++rank) {
    if (const Departure* departure = departure_of(rank);
        departure != nullptr && departure->code == ErrorCode::resource_exhausted) {
      return departure->error_in(*members_, members_->peer(rank));
    }
  }
  return std::nullopt;
}

std::optional<Error> Consensus::lack_of_quorum() const {
  if (detector_.lost_older_members_before_contact()) {
    return failure(ErrorCode::no_quorum,
                   "the members that admitted this rank had all gone before it could link to them");
  }
  int present = 0;
  std::vector<int> unreachable;
  std::vector<int> never_connected;
  std::optional<Error> eviction;
  for (int rank = 0; rank < members_->size(); ++rank) {
    const Departure* const departure = departure_of(rank);
    if (departure == nullptr) {
      ++present;
    } else if (departure->state == PeerState::never_connected) {
      never_connected.push_back(rank);
    } else if (departure->may_be_alive()) {
      unreachable.push_back(rank);
      if (departure->code == ErrorCode::excluded && !eviction) {
        eviction = departure->error_in(*members_, members_->peer(rank));
      }
    }
  }
  // If there is a partition, members that never connected may have voted on its other side.
  if (!unreachable.empty()) {
    unreachable.insert(unreachable.end(), never_connected.begin(), never_connected.end());
    std::ranges::sort(unreachable);
  }
  // A rank that was evicted while it was paused must not outvote the rank that evicted it, with the
  // help of members that have not heard of that yet.
  if (present > std::ssize(unreachable) && !(eviction && detector_.was_evicted_while_paused())) {
    return std::nullopt;
  }
  return eviction.value_or(failure(
      ErrorCode::no_quorum,
      fmt::format(
          "no quorum: rank {} can reach only {} of the {} members that may be alive, itself "
          "included, and needs more than half; it cannot reach {}",
          members_->rank(), present, present + std::ssize(unreachable), ranks_text(unreachable)),
      unreachable));
}

}  // namespace antiphon
