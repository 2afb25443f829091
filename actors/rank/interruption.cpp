#include "actors/rank/interruption.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace antiphon {
namespace {

/// The error of a large job must still be readable, and fit a frame.
constexpr std::size_t max_described_ranks = 16;

}  // namespace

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

std::string ranks_text(std::span<const int> ranks) {
  if (ranks.size() == 1) {
    return fmt::format("rank {}", ranks.front());
  }
  if (ranks.size() > 2 && ranks.back() - ranks.front() + 1 == std::ssize(ranks)) {
    return fmt::format("ranks {} to {}", ranks.front(), ranks.back());
  }
  const auto shown = ranks.first(std::min(ranks.size(), max_described_ranks));
  return fmt::format(
      "ranks {}{}", fmt::join(shown, ", "),
      shown.size() < ranks.size() ? fmt::format(" and {} more", ranks.size() - shown.size()) : "");
}

}  // namespace antiphon
