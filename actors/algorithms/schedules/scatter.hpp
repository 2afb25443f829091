#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// A broadcast of all blocks, of which each rank keeps its own.
Schedule doubling_scatter(int rank, int size, int root);

Schedule direct_scatter(int rank, int size, int root);

}  // namespace antiphon
