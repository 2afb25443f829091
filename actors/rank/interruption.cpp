#include "actors/rank/interruption.hpp"

#include "runtime/system/ranks_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace antiphon {

std::vector<int> Interruption::ranks_with(std::initializer_list<OperationStatus> statuses,
                                          const Members& members) const {
  std::vector<int> ranks;
  for (const StatusReply& reply : replies) {
    if (std::ranges::find(statuses, reply.status) != statuses.end()) {
      ranks.push_back(members.display_rank(members.rank_of(reply.peer)));
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

Error Interruption::error(std::string reason, std::vector<int> ranks,
                          const Members& members) const {
  if (fixed_error) {
    return *fixed_error;
  }
  const std::size_t described = code == ErrorCode::timeout ? max_described_ranks : 0;
  for (const int rank : std::span(ranks).first(std::min(ranks.size(), described))) {
    const PeerId peer = members.peer_of_display_rank(rank);
    const auto reply = std::ranges::lower_bound(replies, peer, {}, &StatusReply::peer);
    if (reply != replies.end() && reply->peer == peer) {
      reason += fmt::format("; {} {}", members.describe(peer),
                            reply->status == OperationStatus::no_reply
                                ? "does not answer, and may be frozen or cut off"
                                : reply->last_call);
    } else if (peer != rank && members.joined_peers().empty()) {
      reason += "; that is " + members.describe(peer);
    }
  }
  return failure(code, std::move(reason), std::move(ranks));
}

}  // namespace antiphon
