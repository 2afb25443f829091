#include "actors/collectives/lanes.hpp"

#include <utility>

namespace antiphon {

template <class Action>
void Lanes::with_lane(Context context, Action action) {
  if (context == world_context) {
    action(world_);
    return;
  }
  auto entry = others_.find(context);
  if (entry == others_.end()) {
    entry = others_
                .try_emplace(context, services_, context, nullptr,
                             failures_.empty() ? std::nullopt : failures_.find(context))
                .first;
  }
  Lane& lane = entry->second;
  action(lane);
  if (lane.idle()) {
    if (const auto& error = lane.failed_with()) {
      failures_.add(context, *error);
    }
    others_.erase(entry);
  }
}

template <class Action>
void Lanes::with_each_lane(Action action) {
  action(world_);
  for (auto next = others_.begin(); next != others_.end();) {
    with_lane((next++)->first, action);
  }
}

Lanes::Lanes(Router& router, Ledger& ledger, Launches& launches,
             std::shared_ptr<const Members> world)
    : services_{router,   ledger,
                launches, std::move(world),
                {},       [this](Context context) { with_lane(context, [](Lane&) {}); }},
      world_(services_, world_context, services_.world, std::nullopt) {}

void Lanes::post(const Lane::Collective& collective) {
  with_lane(collective->context, [&](Lane& lane) { lane.post(collective); });
}

void Lanes::interrupt(CollectiveOperation& collective, const Interruption& why) {
  with_lane(collective.context, [&](Lane& lane) { lane.interrupt(collective, why); });
}

void Lanes::on_vote(int peer, const Frame& frame) {
  with_lane(header_of<VoteHead>(frame).context, [&](Lane& lane) { lane.on_vote(peer, frame); });
}

void Lanes::on_abort(int peer, const Frame& frame) {
  const Abort abort = read_abort(frame, *services_.world);
  with_lane(header_of<AbortHead>(frame).context, [&](Lane& lane) { lane.on_abort(peer, abort); });
}

void Lanes::on_member_exited(const Frame& frame) {
  const Abort news = read_abort(frame, *services_.world);
  with_lane(header_of<AbortHead>(frame).context, [&](Lane& lane) { lane.on_member_exited(news); });
}

void Lanes::on_departure(int peer) {
  services_.departed.push_back(peer);
  with_each_lane([peer](Lane& lane) { lane.on_departure(peer); });
}

void Lanes::on_loss(int peer) {
  // A death explains more than the shutdowns that follow it.
  services_.departed.insert(services_.departed.begin(), peer);
  with_each_lane([peer](Lane& lane) { lane.on_loss(peer); });
}

Testimony Lanes::testimony_on(Context context, std::uint64_t number) {
  Testimony testimony;
  with_lane(context, [&](Lane& lane) {
    testimony.failure = lane.failed_with();
    testimony.standing = testimony.failure         ? Standing::failed
                         : lane.has_queued(number) ? Standing::present
                                                   : Standing::absent;
  });
  return testimony;
}

void Lanes::abandon(Context context, const Error& error) {
  with_lane(context, [&](Lane& lane) { lane.abandon(error); });
}

void Lanes::fail_all(const Error& error) {
  with_each_lane([&](Lane& lane) { lane.abandon(error); });
}

}  // namespace antiphon
