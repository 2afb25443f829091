#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// Recursive doubling. Each rank keeps the total of its block, and its prefix, which grows
/// leftwards by a whole block at a time: that is the pairwise tree over the ranks up to it.
Schedule doubling_scan(int rank, int size, bool premultiply, bool inclusive);

/// The same, without the frames that carry nothing. The tree's order forbids a chain, in which
/// each rank would send the buffer once; here it sends it once for each level at most.
Schedule pruned_scan(int rank, int size, bool premultiply, bool inclusive);

}  // namespace antiphon
