#include "actors/messaging/sources.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace antiphon {

std::vector<int> ranks_named_by(const ReceiveOperation& receive) {
  std::vector<int> ranks;
  for (const int peer : receive.from.ranks()) {
    ranks.push_back(receive.team->rank_of(peer));
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::string describe(const ReceiveOperation& receive) {
  const auto ranks = ranks_named_by(receive);
  const auto tag = receive.tag.tag();
  return fmt::format("a message with {} from {}",
                     tag ? fmt::format("tag {}", tag->value) : "any tag",
                     receive.from.any()  ? "any rank"
                     : ranks.size() == 1 ? fmt::format("rank {}", ranks.front())
                                         : fmt::format("one of ranks {}", fmt::join(ranks, ", ")));
}

void watch_senders(Router& router, const ReceiveOperation& receive) {
  if (router.all_open()) {
    return;
  }
  for (const int peer : receive.from.ranks()) {
    router.port(peer);
  }
  if (receive.from.any()) {
    router.open_all(*receive.team);
  }
}

std::optional<Error> silence_of_all_senders(const Router& router, const ReceiveOperation& receive) {
  const Members& team = *receive.team;
  const bool any = receive.from.any();
  const std::vector<int> named = ranks_named_by(receive);
  std::vector<int> senders;
  const Port* worst = nullptr;
  for (int index = 0; index < (any ? team.size() : std::ssize(named)); ++index) {
    const int rank = any ? index : named[static_cast<std::size_t>(index)];
    if (any && rank == team.rank()) {
      continue;
    }
    const Port* port = router.find_port(team.peer(rank));
    if (port == nullptr || !port->heard_goodbye()) {
      return std::nullopt;
    }
    worst = worst == nullptr || port->departure()->code != ErrorCode::peer_left ? port : worst;
    senders.push_back(rank);
  }
  if (worst == nullptr) {
    return std::nullopt;
  }
  const Error cause = team.error_for(worst->peer(), *worst->departure());
  return failure(cause.code(),
                 fmt::format("{} cannot come: {}{}", describe(receive), cause.reason(),
                             senders.size() > 1 ? ", and the others are gone too" : ""),
                 senders);
}

}  // namespace antiphon
