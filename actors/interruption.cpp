#include "actors/interruption.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace antiphon {

namespace {

/// An error of a large job must still be readable, and fit a frame.
constexpr std::size_t max_ranks_told_of = 16;

}  // namespace

std::vector<int> Interruption::ranks_that_are(Standing one, Standing other,
                                              const Members& team) const {
  std::vector<int> ranks;
  for (const Testimony& testimony : testimonies) {
    if (testimony.standing == one || testimony.standing == other) {
      ranks.push_back(team.alias(team.rank_of(testimony.peer)));
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

Error Interruption::error(std::string reason, std::vector<int> ranks, const Members& team) const {
  if (verdict) {
    return *verdict;
  }
  std::size_t told = 0;
  for (const Testimony& testimony : testimonies) {
    const int rank = team.alias(team.rank_of(testimony.peer));
    if (std::ranges::binary_search(ranks, rank) && ++told <= max_ranks_told_of) {
      reason += fmt::format("; rank {} {}", rank,
                            testimony.standing == Standing::silent
                                ? "does not answer, and may be frozen or cut off"
                                : testimony.last_call);
    }
  }
  return {code, "", std::move(reason), std::move(ranks)};
}

std::string ranks_text(std::span<const int> ranks) {
  if (ranks.size() == 1) {
    return fmt::format("rank {}", ranks.front());
  }
  if (ranks.size() > 2 && ranks.back() - ranks.front() + 1 == std::ssize(ranks)) {
    return fmt::format("ranks {} to {}", ranks.front(), ranks.back());
  }
  const auto shown = ranks.first(std::min(ranks.size(), max_ranks_told_of));
  return fmt::format(
      "ranks {}{}", fmt::join(shown, ", "),
      shown.size() < ranks.size() ? fmt::format(" and {} more", ranks.size() - shown.size()) : "");
}

}  // namespace antiphon
