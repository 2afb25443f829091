#include "actors/rank/membership/consensus_table.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace antiphon {
namespace {

constexpr std::size_t max_dropped_sequences = 256;

}  // namespace

ConsensusSequence& ConsensusTable::sequence(Context id) {
  if (!sequences_.empty() && sequences_.back().id() == id) {
    return sequences_.back();
  }
  if (const auto found = by_id_.find(id); found != by_id_.end()) {
    sequences_.splice(sequences_.end(), sequences_, found->second);
    return sequences_.back();
  }
  // Two at a time, so that the table shrinks again after many calls were pending at once.
  const std::size_t capacity = shared_.state.settings.max_failed_contexts;
  for (int count = 0; count < 2 && sequences_.size() >= capacity; ++count) {
    sequences_.front().has_calls()
        ? sequences_.splice(sequences_.end(), sequences_, sequences_.begin())
        : remove(sequences_.front().id());
  }
  by_id_.try_emplace(id, sequences_.emplace(sequences_.end(), shared_, id));
  return sequences_.back();
}

void ConsensusTable::remove(Context id) noexcept {
  if (const auto entry = by_id_.extract(id)) {
    sequences_.erase(entry.mapped());
  }
}

void ConsensusTable::post(ConsensusOperation& call) {
  sequence(consensus_sequence(call.context, call.topic)).post(share(call));
}

void ConsensusTable::interrupt(ConsensusOperation& call, const Interruption& why) {
  sequence(consensus_sequence(call.context, call.topic)).interrupt(call, why);
}

void ConsensusTable::on_frame(PeerId peer, const Frame& frame) {
  if (is_closed_) {
    return;
  }
  if (header_of<FrameKind>(frame) == FrameKind::vote) {
    const auto vote = header_of<VoteHeader>(frame);
    sequence(vote.sequence).on_vote(peer, vote);
  } else {
    sequence(header_of<ConsensusHeader>(frame).sequence).on_frame(peer, frame);
  }
}

void ConsensusTable::on_newcomers_changed() {
  std::ranges::for_each(sequences_, &ConsensusSequence::on_newcomers_changed);
}

void ConsensusTable::on_group_dropped(Context context) {
  using enum ConsensusTopic;
  for (const ConsensusTopic topic : {agree, regroup, sync_state}) {
    if (const Context id = consensus_sequence(context, topic); by_id_.contains(id)) {
      dropped_.push_back(id);
    }
  }
  for (; dropped_.size() > max_dropped_sequences; dropped_.pop_front()) {
    remove(dropped_.front());
  }
}

bool ConsensusTable::has_called(Context sequence, std::uint64_t number) const {
  const auto found = by_id_.find(sequence);
  return found != by_id_.end() && found->second->has_called(number);
}

void ConsensusTable::advance_all() {
  while (std::exchange(has_new_departure_, false)) {
    std::ranges::for_each(sequences_, &ConsensusSequence::advance);
  }
}

void ConsensusTable::close(const Error& error) {
  is_closed_ = true;
  by_id_.clear();
  for (ConsensusSequence& each : std::exchange(sequences_, {})) {
    each.fail_calls(error);
  }
}

}  // namespace antiphon
