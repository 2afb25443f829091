#include "actors/rank/membership/shrinks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

namespace antiphon {

Shrinks::Instance& Shrinks::instance(Context id) {
  const auto [entry, is_new] =
      instances_.try_emplace(id, Instance{MembershipConsensus(state_.peers, detector_, id)});
  if (is_new) {
    by_age_.push_back(id);
  }
  return entry->second;
}

// Two at a time, so that the table shrinks again after many calls were pending at once.
void Shrinks::forget_oldest() {
  for (int count = 0; count < 2 && by_age_.size() > state_.settings.max_decided_shrinks; ++count) {
    const Context id = by_age_.front();
    by_age_.pop_front();
    if (instances_.at(id).calls.empty()) {
      instances_.erase(id);
    } else {
      by_age_.push_back(id);
    }
  }
}

void Shrinks::post(const Call& call) {
  call->consensus =
      hash_combine(child_context(call->context) + 2, times_shrunk_.value_or(call->context, 0));
  Instance& own = instance(call->consensus);
  own.calls.push_back(call);
  own.consensus.join(call->members->shared_from_this());
  advance(own);
}

void Shrinks::on_frame(PeerId peer, const Frame& frame) {
  if (!is_closed_) {
    Instance& own = instance(header_of<ConsensusHeader>(frame).consensus);
    own.consensus.on_frame(peer, frame);
    advance(own);
  }
}

bool Shrinks::has_joined(Context consensus) const {
  const auto found = instances_.find(consensus);
  return found != instances_.end() && found->second.consensus.has_joined();
}

void Shrinks::advance(Instance& instance) {
  instance.consensus.advance();
  const auto error = instance.consensus.take_failure();
  if (const auto& peers = instance.consensus.decision(); peers && !instance.calls.empty()) {
    std::list<Call> calls = std::exchange(instance.calls, {});
    return_group(*peers, *calls.front());
    for (calls.pop_front(); !calls.empty(); calls.pop_front()) {
      post(calls.front());
    }
  } else if (error) {
    for (const Call& call : std::exchange(instance.calls, {})) {
      state_.requests.fail(*call, *error);
    }
  }
  forget_oldest();
}

void Shrinks::return_group(const std::vector<PeerId>& peers, ShrinkOperation& call) {
  if (std::ranges::find(peers, state_.peers.own_id()) == peers.end()) {
    state_.requests.fail(
        call, failure(ErrorCode::excluded, "the others have made a group without this rank"));
    return;
  }
  times_shrunk_.set(call.context, times_shrunk_.value_or(call.context, 0) + 1);
  std::exchange(call.store_group, nullptr)(call.members->with_peers(peers),
                                           child_context(call.consensus));
  state_.log.info(
      fmt::format("a group of {} ranks has shrunk to {}", call.members->size(), peers.size()));
  state_.succeed_when_sent(call);
}

void Shrinks::interrupt(ShrinkOperation& call, const Interruption& why) {
  const auto missing =
      why.ranks_with({OperationStatus::not_called, OperationStatus::no_reply}, *call.members);
  const std::string awaited =
      missing.empty() ? "the members to agree" : ranks_text(missing) + " to call it";
  state_.requests.fail(
      call, why.error(why.what_happened + " while waiting for " + awaited, missing, *call.members));
  std::erase_if(instance(call.consensus).calls, [](const Call& each) { return each->is_finished; });
}

void Shrinks::advance_all() {
  while (std::exchange(has_new_departure_, false)) {
    for (const Context id : std::vector(by_age_.begin(), by_age_.end())) {
      if (const auto found = instances_.find(id);
          found != instances_.end() && !found->second.consensus.decision()) {
        advance(found->second);
      }
    }
  }
}

void Shrinks::close(const Error& error) {
  is_closed_ = true;
  by_age_.clear();
  for (const auto& [id, each] : std::exchange(instances_, {})) {
    for (const Call& call : each.calls) {
      state_.requests.fail(*call, error);
    }
  }
}

}  // namespace antiphon
