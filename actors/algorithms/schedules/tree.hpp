#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

#include <algorithm>
#include <bit>
#include <vector>

// The pairwise tree over ranks, ((0+1)+(2+3))+..., which fixes the order of every reduction. Level
// l combines two sibling subtrees of 2^l ranks each. The last subtree may be smaller, or empty.

namespace antiphon {

/// The ranks of a subtree: [`first`, `last`).
struct Subtree {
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

/// The level at which the subtrees of two different ranks are combined.
constexpr unsigned merge_level(int a, int b) noexcept {
  return static_cast<unsigned>(std::bit_width(static_cast<unsigned>(a ^ b))) - 1;
}

/// The subtree of `level` that contains `rank`, or would contain it in a larger group.
constexpr Subtree subtree_of(int rank, unsigned level, int size) noexcept {
  const int first = rank >> level << level;
  return {std::min(first, size), std::min(first + (1 << level), size)};
}

/// The subtree that is combined with the subtree of `rank` at `level`.
constexpr Subtree sibling_of(int rank, unsigned level, int size) noexcept {
  return subtree_of(rank ^ (1 << level), level, size);
}

/// One level of recursive doubling, in which every rank receives the sibling subtree's data.
struct Round {
  unsigned level = 0;
  /// The ranks to send to, usually one. If the two subtrees differ in size, ranks of the smaller
  /// send to several peers, and some ranks of the larger send to none.
  std::vector<int> to;
  int from = 0;
};

/// The rank that sends `rank` the sibling subtree's data at `level`. That subtree must not be
/// empty.
constexpr int doubling_source(int rank, unsigned level, int size) noexcept {
  const Subtree sibling = sibling_of(rank, level, size);
  return sibling.first + ((rank - subtree_of(rank, level, size).first) % sibling.size());
}

/// All other ranks, nearest in the tree first. Two ranks reach each other in the same turn, so
/// pairwise exchanges in this order do not deadlock.
std::vector<int> pairwise_order(int rank, int size);

/// The rounds of `rank`, lowest level first. No two ranks exchange data in more than one round.
std::vector<Round> doubling_rounds(int rank, int size);

}  // namespace antiphon
