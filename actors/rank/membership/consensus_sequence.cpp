#include "actors/rank/membership/consensus_sequence.hpp"

#include "runtime/system/ranks_text.hpp"

#include <fmt/format.h>

#include <string>
#include <utility>

namespace antiphon {

void ConsensusSequence::post(Call call) {
  must_begin_ = must_begin_ || calls_.empty();
  call->number = number_ + calls_.size() - (is_last_returned_ ? 0 : 1);
  calls_.push_back(std::move(call));
  advance();
}

void ConsensusSequence::advance() {
  while (true) {
    if (!is_last_returned_ && !calls_.empty()) {
      complete_first_call();
      continue;
    }
    if (!calls_.empty() && std::exchange(must_begin_, false)) {
      begin();
    }
    if (!members_ || !try_decide()) {
      return;
    }
    shared_.regroups.newcomers().set_cut_off(false);
    ++number_;
    is_last_returned_ = false;
    members_.reset();
    current_ = std::move(next_);
    voting_.discard_before(number_);
  }
}

void ConsensusSequence::begin() {
  ConsensusOperation& call = *calls_.front();
  call.number = number_;
  const bool is_repeated = std::exchange(members_, call.members->shared_from_this()) != nullptr;
  if (const auto* const regroup = as<RegroupOperation>(call)) {
    consensus_for(number_).join(members_, RegroupPlan::choose,
                                shared_.regroups.make_request(*regroup));
  } else if (!is_repeated) {
    voting_.begin(number_, as<AgreeOperation>(call)->vote);
    is_voting_ = true;
  } else if (!is_voting_) {
    stop_voting();  // The first call's vote stands, and the leader is asked again.
  }
}

bool ConsensusSequence::try_decide() {
  if (is_voting_ && !current_ && !has_departed_member()) {
    const bool is_decided = voting_.advance(*members_);
    if (is_decided) {
      voting_.write_value(last_decision_);
    }
    return is_decided;
  }
  if (is_voting_) {
    stop_voting();
  }
  current_->advance();
  if (const ConsensusValue* const decision = current_->decision()) {
    last_decision_ = *decision;
    return true;
  }
  if (const auto error = current_->take_failure()) {
    shared_.regroups.newcomers().set_cut_off(true);
    fail_calls(*error);
  }
  return false;
}

void ConsensusSequence::stop_voting() {
  is_voting_ = false;
  ConsensusValue input;
  voting_.write_value(input);
  consensus_for(number_).join(members_, Voting::choose, std::move(input));
  // The neighbours may be waiting for this rank's votes.
  members_->for_each_peer(Audience::neighbours, [this](PeerId peer) {
    shared_.state.peers.send_frame(
        peer, ConsensusHeader{.kind = FrameKind::prepare, .sequence = id_, .number = number_});
  });
}

void ConsensusSequence::complete_first_call() {
  const Call call = std::move(calls_.front());
  calls_.erase(calls_.begin());
  call->number = number_ - 1;
  is_last_returned_ = must_begin_ = true;
  if (auto* const regroup = as<RegroupOperation>(*call)) {
    shared_.regroups.complete(*regroup, last_decision_);
    return;
  }
  store_value(*call, Voting::decision_of(last_decision_));
  is_voting_ ? shared_.state.succeed_when_sent_to_neighbours(*call)
             : shared_.state.succeed_when_sent(*call);
}

Consensus& ConsensusSequence::consensus_for(std::uint64_t number) {
  std::unique_ptr<Consensus>& consensus = number == number_ ? current_ : next_;
  if (!consensus) {
    consensus = std::make_unique<Consensus>(shared_.state, shared_.detector, id_, number);
  }
  return *consensus;
}

bool ConsensusSequence::has_departed_member() {
  for (int rank = 0; departures_checked_ != shared_.departures && rank < members_->size(); ++rank) {
    if (shared_.state.peers.departure_of(members_->peer(rank)) != nullptr) {
      return true;
    }
  }
  departures_checked_ = shared_.departures;
  return false;
}

void ConsensusSequence::on_frame(PeerId peer, const Frame& frame) {
  const auto header = header_of<ConsensusHeader>(frame);
  if (header.number == number_ || header.number == number_ + 1) {
    consensus_for(header.number).on_frame(peer, frame);
    advance();
  } else if (number_ > 0 && header.number == number_ - 1 &&
             (header.kind == FrameKind::prepare || header.kind == FrameKind::promise)) {
    const ConsensusHeader decided{.kind = FrameKind::decided,
                                  .value_bytes = static_cast<std::uint32_t>(last_decision_.size()),
                                  .sequence = id_,
                                  .number = header.number};
    shared_.state.peers.send_frame(peer, decided, last_decision_);
  }
}

void ConsensusSequence::on_vote(PeerId peer, const VoteHeader& header) {
  if (header.number == number_ || header.number == number_ + 1) {
    voting_.on_vote(peer, header);
    advance();
  }
}

void ConsensusSequence::on_newcomers_changed() {
  if (!calls_.empty() && calls_.front()->kind == OperationKind::regroup) {
    must_begin_ = true;
    advance();
  }
}

void ConsensusSequence::interrupt(ConsensusOperation& call, const Interruption& why) {
  const auto missing =
      why.ranks_with({OperationStatus::not_called, OperationStatus::no_reply}, *call.members);
  const auto* const regroup = as<RegroupOperation>(call);
  const std::string awaited =
      !missing.empty() ? ranks_text(missing) + " to call it"
      : regroup != nullptr && regroup->min_size > 1
          ? fmt::format("enough newcomers to make {} ranks (`min_size`)", regroup->min_size)
          : "the members to agree";
  shared_.state.requests.fail(
      call, why.error(why.what_happened + " while waiting for " + awaited, missing, *call.members));
  must_begin_ = must_begin_ || calls_.front().get() == &call;
  std::erase_if(calls_, [](const Call& each) { return each->is_finished; });
  calls_.empty() ? shared_.regroups.newcomers().withdraw_from(id_) : advance();
}

void ConsensusSequence::fail_calls(const Error& error) {
  for (const Call& call : std::exchange(calls_, {})) {
    shared_.state.requests.fail(*call, error);
  }
  shared_.regroups.newcomers().withdraw_from(id_);
}

}  // namespace antiphon
