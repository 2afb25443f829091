#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// An all-reduce of all blocks, of which each rank finishes its own.
Schedule doubling_reduce_scatter(int rank, int size, bool premultiply);

/// Each rank sends every other its block, once, and reduces its own as the parts arrive. They
/// arrive in the tree's order, so it holds one partial result for each level at most.
Schedule pairwise_reduce_scatter(int rank, int size, bool premultiply);

}  // namespace antiphon
