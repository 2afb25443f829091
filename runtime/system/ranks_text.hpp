#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>

namespace antiphon {

/// The error of a large job must still be readable, and fit a frame.
inline constexpr std::size_t max_described_ranks = 16;

/// "rank 2", "ranks 2, 5" or "ranks 4 to 7", for `ranks` in ascending order. A long list is cut.
inline std::string ranks_text(std::span<const int> ranks) {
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
