#include "actors/rank/membership/lost_ranks.hpp"

#include <antiphon/lost_rank.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

namespace antiphon {

void LostRanks::post(const std::shared_ptr<LostRankOperation>& call) {
  if (!try_complete(*call)) {
    waiting_.push_back(call);
    state_.peers.connect_all(*call->members);
  }
}

void LostRanks::interrupt(LostRankOperation& call, const Interruption& why) {
  state_.requests.fail(call,
                       failure(why.code, why.what_happened + " before another rank was lost"));
  waiting_.erase(std::ranges::find(waiting_, &call, &std::shared_ptr<LostRankOperation>::get));
}

void LostRanks::on_departure(const Peer& peer) {
  const Departure& departure = peer.departure.value();
  const std::string news =
      (peer.id < state_.peers.launched_count() ? fmt::format("rank {}", peer.id)
                                               : state_.directory.describe(peer.id)) +
      " " + departure.what_happened;
  if (departure.code == ErrorCode::peer_left) {
    state_.log.info(news);
  } else if (std::ranges::find(lost_, peer.id, &Loss::peer) == lost_.end()) {
    lost_.push_back({++state_.counters.ranks_lost, peer.id});
    state_.log.warning(news);
  }
  std::erase_if(waiting_, [this](const auto& call) { return try_complete(*call); });
}

void LostRanks::fail_all(const Error& error) {
  for (const auto& call : std::exchange(waiting_, {})) {
    state_.requests.fail(*call, error);
  }
}

bool LostRanks::try_complete(LostRankOperation& call) {
  const Members& members = *call.members;
  const auto first_new =
      std::ranges::upper_bound(lost_, reported_.value_or(call.context, 0), {}, &Loss::number);
  for (const auto [number, peer] : std::span(first_new, lost_.end())) {
    if (members.contains(peer)) {
      const Departure& departure = *state_.peers.departure_of(peer);
      reported_.set(call.context, number);
      store_value(call, LostRank{members.rank_of(peer), !departure.may_be_alive(),
                                 departure.error_in(members, peer).reason()});
      state_.requests.succeed(call);
      return true;
    }
  }
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank != members.rank() && state_.peers.departure_of(members.peer(rank)) == nullptr) {
      return false;
    }
  }
  state_.requests.fail(call, failure(ErrorCode::peer_left, "the group has no other member left"));
  return true;
}

}  // namespace antiphon
