#include "actors/rank/membership/consensus.hpp"

#include "actors/rank/interruption.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <span>

namespace antiphon {
namespace {

/// A peer that has shut down or never connected is not reported, since the others see that too.
MemberRecord::Report report_of(const Departure* departure, FrameKind kind) noexcept {
  // A promise does not report a member that has evicted its sender. Otherwise an evicted rank could
  // make a leader that has not heard of the eviction disconnect from all the others.
  if (departure == nullptr ||
      (departure->code == ErrorCode::excluded && kind == FrameKind::promise)) {
    return MemberRecord::Report::nothing;
  }
  return departure->state == PeerState::exited ? MemberRecord::Report::exited
         : departure->may_be_alive()           ? MemberRecord::Report::unreachable
                                               : MemberRecord::Report::nothing;
}

}  // namespace

void MembershipConsensus::join(std::shared_ptr<const Members> members) {
  must_promise_ = true;
  failure_.reset();
  if (!std::exchange(members_, std::move(members))) {
    for (const auto& [peer, promise] : promises_) {
      accept_reports(peer, promise);
    }
  }
}

void MembershipConsensus::on_frame(PeerId peer, const Frame& frame) {
  const auto header = header_of<ConsensusHeader>(frame);
  Bytes body = frame.body;
  const bool is_from_leader = leader_ >= 0 && members_->peer(leader_) == peer;
  if (header.kind == FrameKind::no_quorum) {
    if (is_from_leader) {
      on_no_quorum(peer, error_of(body));
    }
    return;
  }
  Proposal proposal{header.ballot,
                    take_array<MemberRecord>(body, body.size() / sizeof(MemberRecord))};
  if (header.kind == FrameKind::prepare || header.kind == FrameKind::promise) {
    waiting_peers_.insert(peer);
  }
  if (decision_) {
    return;
  }
  if (members_) {
    accept_reports(peer, proposal);
  }
  if (header.kind == FrameKind::promise) {
    promises_[peer] = std::move(proposal);
  } else if (header.kind == FrameKind::accepted && header.ballot == accepted_.ballot) {
    accepted_by_.insert(peer);
  } else if (header.kind == FrameKind::propose && is_from_leader) {
    accepted_ = std::move(proposal);
    send_to(peer, FrameKind::accepted);
  } else if (header.kind == FrameKind::decided && members_) {
    decide(proposal);
  }
}

// A leader that has been evicted speaks only for itself, so the next survivor takes over.
void MembershipConsensus::on_no_quorum(PeerId leader, const Error& reason) {
  failure_ = lack_of_quorum();
  if (!failure_ && reason.code() == ErrorCode::excluded) {
    detector_.accept_report(leader, /*has_exited=*/false, "was lost: others have given up on it");
  } else if (!failure_) {
    failure_ = reason;
  }
}

// So a member that accepts a proposal has disconnected from every live rank that it leaves out.
void MembershipConsensus::accept_reports(PeerId from, const Proposal& proposal) {
  const int count = std::min(members_->size(), static_cast<int>(proposal.records.size()));
  for (int rank = 0; rank < count; ++rank) {
    const auto report = proposal.records[static_cast<std::size_t>(rank)].report;
    if (report != MemberRecord::Report::nothing && rank != members_->rank() &&
        members_->peer(rank) != from) {
      const bool has_exited = report == MemberRecord::Report::exited;
      detector_.accept_report(
          members_->peer(rank), has_exited,
          fmt::format("was lost: rank {} of the world {}", from,
                      has_exited ? "knows that its process ended" : "cannot reach it"));
    }
  }
}

void MembershipConsensus::advance() {
  if (auto error = members_ && !decision_ ? lack_of_resources() : std::nullopt) {
    failure_ = std::move(error);
  } else if (members_ && !decision_) {
    const int earlier_leader = leader_;
    for (leader_ = 0; departure_of(leader_) != nullptr;) {
      ++leader_;
    }
    const bool is_new_leader = leader_ != earlier_leader;
    if (earlier_leader >= 0 && is_new_leader) {
      peers_.connect_all(*members_);  // Otherwise each further leader would take its own timeout.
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
  if (decision_) {
    for (const PeerId peer : std::exchange(waiting_peers_, {})) {
      send_to(peer, FrameKind::decided);
    }
  }
}

void MembershipConsensus::lead() {
  if (auto error = lack_of_quorum()) {
    std::vector<std::byte> body;
    append(body, *error);
    for (const PeerId peer : std::exchange(waiting_peers_, {})) {
      peers_.send_frame(peer, ConsensusHeader{.kind = FrameKind::no_quorum, .consensus = id_},
                        body);
    }
    failure_ = std::move(error);
    return;
  }
  const std::vector<PeerId> others = other_survivors();
  if (!std::ranges::all_of(others, [this](PeerId peer) { return promises_.contains(peer); })) {
    return;
  }
  if (proposals_made_ == 0 || others != proposed_to_) {
    propose(others);
  }
  if (std::ranges::all_of(others, [this](PeerId peer) { return accepted_by_.contains(peer); })) {
    decide(accepted_);
  }
}

void MembershipConsensus::propose(const std::vector<PeerId>& others) {
  if (proposals_made_ == 0) {
    for (const auto& [peer, promise] : promises_) {
      accepted_ = promise.ballot > accepted_.ballot ? promise : accepted_;
    }
    must_keep_members_ = accepted_.ballot != 0;
  }
  // Only this leader can decide its own proposals, so it may change them.
  accepted_.records.resize(static_cast<std::size_t>(members_->size()));
  for (int rank = 0; !must_keep_members_ && rank < members_->size(); ++rank) {
    accepted_.records[static_cast<std::size_t>(rank)].is_chosen =
        departure_of(rank) == nullptr ? 1 : 0;
  }
  accepted_.ballot = (static_cast<std::uint64_t>(leader_) << 32U) + ++proposals_made_;
  proposed_to_ = others;
  accepted_by_.clear();
  for (const PeerId peer : others) {
    send_to(peer, FrameKind::propose);
  }
}

void MembershipConsensus::decide(const Proposal& proposal) {
  accepted_ = proposal;
  accepted_.records.resize(static_cast<std::size_t>(members_->size()));
  std::vector<PeerId> chosen;
  for (int rank = 0; const MemberRecord record : accepted_.records) {
    if (record.is_chosen != 0) {
      chosen.push_back(members_->peer(rank));
    }
    ++rank;
  }
  decision_ = std::move(chosen);
  for (const auto& [peer, promise] : std::exchange(promises_, {})) {
    waiting_peers_.insert(peer);
  }
  proposed_to_ = {};
  accepted_by_ = {};
}

void MembershipConsensus::send_to(PeerId peer, FrameKind kind) {
  std::vector<MemberRecord> records;
  if (kind != FrameKind::prepare && kind != FrameKind::accepted) {
    records = accepted_.records;
    records.resize(static_cast<std::size_t>(members_->size()));
  }
  for (int rank = 0; MemberRecord & record : records) {
    record.report = report_of(departure_of(rank++), kind);
  }
  peers_.send_frame(peer,
                    ConsensusHeader{.kind = kind, .consensus = id_, .ballot = accepted_.ballot},
                    std::as_bytes(std::span(records)));
}

std::vector<PeerId> MembershipConsensus::other_survivors() const {
  std::vector<PeerId> survivors;
  for (int rank = 0; rank < members_->size(); ++rank) {
    if (rank != members_->rank() && departure_of(rank) == nullptr) {
      survivors.push_back(members_->peer(rank));
    }
  }
  return survivors;
}

// A member that this rank had no descriptor for is not at fault, and must not be left out.
std::optional<Error> MembershipConsensus::lack_of_resources() const {
  for (int rank = 0; rank < members_->size(); ++rank) {
    if (const Departure* departure = departure_of(rank);
        departure != nullptr && departure->code == ErrorCode::resource_exhausted) {
      return departure->error_in(*members_, members_->peer(rank));
    }
  }
  return std::nullopt;
}

std::optional<Error> MembershipConsensus::lack_of_quorum() const {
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
  if (present > std::ssize(unreachable) && !(eviction && detector_.was_rightly_evicted())) {
    return std::nullopt;
  }
  return eviction.value_or(failure(
      ErrorCode::no_quorum,
      fmt::format(
          "rank {} is in touch with {} of the {} members that are not known to have exited, "
          "and needs more than half: {} may be going on elsewhere",
          members_->rank(), present, present + std::ssize(unreachable), ranks_text(unreachable)),
      unreachable));
}

}  // namespace antiphon
