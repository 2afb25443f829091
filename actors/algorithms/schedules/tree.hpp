#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

#include <algorithm>
#include <bit>
#include <vector>

// The pairwise tree over ranks, ((0+1)+(2+3))+..., which fixes the order of every reduction. At
// level l it joins two aligned blocks of 2^l ranks. The last block may be short, or missing.

namespace antiphon {

/// The ranks from `first` to before `last`.
struct Block {
  int first = 0;
  int last = 0;

  [[nodiscard]] constexpr int size() const noexcept { return last - first; }
  [[nodiscard]] constexpr bool contains(int rank) const noexcept {
    return first <= rank && rank < last;
  }
};

constexpr unsigned tree_levels(int size) noexcept {
  return static_cast<unsigned>(std::bit_width(static_cast<unsigned>(size - 1)));
}

/// The level at which the blocks of two ranks are joined.
constexpr unsigned meeting_level(int a, int b) noexcept {
  return static_cast<unsigned>(std::bit_width(static_cast<unsigned>(a ^ b))) - 1;
}

/// The block of `level` that has the place of `rank`, whether or not that rank exists.
constexpr Block block_of(int rank, unsigned level, int size) noexcept {
  const int first = rank >> level << level;
  return {std::min(first, size), std::min(first + (1 << level), size)};
}

/// The block that `rank`'s is joined with at `level`.
constexpr Block sibling_of(int rank, unsigned level, int size) noexcept {
  return block_of(rank ^ (1 << level), level, size);
}

/// One level of recursive doubling, in which everybody learns what the sibling block knows.
struct Round {
  unsigned level = 0;
  /// One rank as a rule. Those of a short block serve several each, and leave some with none.
  std::vector<int> to;
  int from = 0;
};

/// The rank from which `rank` learns what the sibling block of `level` knows. There must be one.
constexpr int informant_of(int rank, unsigned level, int size) noexcept {
  const Block sibling = sibling_of(rank, level, size);
  return sibling.first + ((rank - block_of(rank, level, size).first) % sibling.size());
}

/// Every other rank, nearest in the tree first. Any two ranks name each other in the same turn.
std::vector<int> pairwise_order(int rank, int size);

/// The rounds of `rank`, lowest level first. No two ranks meet twice.
std::vector<Round> doubling_rounds(int rank, int size);

}  // namespace antiphon
