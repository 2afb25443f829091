#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// Recursive doubling with nothing to carry. It is also the pattern of every collective's
/// agreement, and a schedule that rides on an agreement has just these frames, in this order.
Schedule barrier_schedule(int rank, int size);

}  // namespace antiphon
