#include "actors/rank/matching/receive_errors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>

namespace antiphon {

std::vector<int> named_senders(const ReceiveOperation& receive) {
  std::vector<int> ranks;
  for (const PeerId peer : receive.from.ranks()) {
    ranks.push_back(receive.members->rank_of(peer));
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::string describe_awaited_message(const ReceiveOperation& receive) {
  const auto ranks = named_senders(receive);
  const auto tag = receive.tag.tag();
  return fmt::format("a message with {} from {}",
                     tag ? fmt::format("tag {}", tag->value) : "any tag",
                     receive.from.any()  ? "any rank"
                     : ranks.size() == 1 ? fmt::format("rank {}", ranks.front())
                                         : fmt::format("one of ranks {}", fmt::join(ranks, ", ")));
}

std::optional<Error> all_senders_gone(const PeerTable& peers, const ReceiveOperation& receive) {
  const Members& members = *receive.members;
  const bool is_any_source = receive.from.any();
  const std::vector<int> named = named_senders(receive);
  std::vector<int> senders;
  const Peer* cause = nullptr;  // A peer that was lost explains more than one that shut down.
  for (int index = 0; index < (is_any_source ? members.size() : std::ssize(named)); ++index) {
    const int rank = is_any_source ? index : named[static_cast<std::size_t>(index)];
    if (is_any_source && rank == members.rank()) {
      continue;
    }
    const Peer* const peer = peers.find(members.peer(rank));
    if (peer == nullptr || !peer->has_stopped_sending()) {
      return std::nullopt;
    }
    cause = cause == nullptr || peer->departure.value().code != ErrorCode::peer_left ? peer : cause;
    senders.push_back(rank);
  }
  if (cause == nullptr) {
    return std::nullopt;
  }
  const Error error = cause->departure.value().error_in(members, cause->id);
  return failure(
      error.code(),
      fmt::format("{} cannot arrive: {}{}", describe_awaited_message(receive), error.reason(),
                  senders.size() > 1 ? ", and the others are gone too" : ""),
      senders);
}

}  // namespace antiphon
