#include "actors/collectives/lanes.hpp"

#include "actors/collectives/abort.hpp"

#include <algorithm>

namespace antiphon {

template <class Action>
void Lanes::with_lane(Context context, Action action) {
  if (context == world_context) {
    action(world_);
    return;
  }
  const auto failed = failed_keys_.find(context);
  const auto failure = failed != failed_keys_.end() ? std::optional(failed->second) : std::nullopt;
  const auto entry = keyed_.try_emplace(context, services_, context, failure).first;
  Lane& lane = entry->second;
  action(lane);
  if (lane.idle()) {
    if (const auto& error = lane.failed_with()) {
      failed_keys_.try_emplace(context, *error);
    }
    keyed_.erase(entry);
  }
}

template <class Action>
void Lanes::with_each_lane(Action action) {
  action(world_);
  for (auto& entry : keyed_) {
    action(entry.second);
  }
}

Lanes::Lanes(Router& router, Ledger& ledger)
    : services_{router, ledger, Planner(router.rank(), router.size(), router.settings()),
                std::nullopt, [this](Context context) { with_lane(context, [](Lane&) {}); }},
      world_(services_, world_context) {}

void Lanes::post(const Lane::Collective& collective) {
  with_lane(collective->context, [&](Lane& lane) { lane.post(collective); });
}

void Lanes::interrupt(CollectiveOperation& collective, const Interruption& why) {
  with_lane(collective.context, [&](Lane& lane) { lane.interrupt(collective, why); });
}

std::optional<int> Lanes::first_voter() const noexcept {
  const Schedule& pattern = services_.planner.agreement_pattern();
  const auto step = std::ranges::find_if(pattern, &Step::receives);
  return step != pattern.end() ? std::optional(step->peer) : std::nullopt;
}

void Lanes::on_vote(int peer, const Frame& frame) {
  with_lane(head_of<VoteHead>(frame).context, [&](Lane& lane) { lane.on_vote(peer, frame); });
}

void Lanes::on_abort(int peer, const Frame& frame) {
  const Error error = error_in_abort(frame);
  with_lane(head_of<AbortHead>(frame).context, [&](Lane& lane) { lane.on_abort(peer, error); });
}

void Lanes::on_departure(int peer, const Error& error) {
  if (!services_.departure) {
    services_.departure = error;
  }
  with_each_lane([&](Lane& lane) { lane.on_departure(peer, error); });
}

void Lanes::fail_all(const Error& error, bool tell_others) {
  services_.departure = error;
  with_each_lane([&](Lane& lane) { lane.abandon(error, tell_others); });
}

}  // namespace antiphon
