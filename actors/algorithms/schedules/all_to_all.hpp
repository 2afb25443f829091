#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// Routes every block along the barrier's frames. In the spare space each takes as much room as
/// the largest, so that the ranks on its way need not know its count.
Schedule doubling_all_to_all(int rank, int size);

/// Each rank swaps with every other in turn. It sends a block before it overwrites it.
Schedule pairwise_all_to_all(int rank, int size);

}  // namespace antiphon
