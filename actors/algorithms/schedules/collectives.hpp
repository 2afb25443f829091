// One function for each collective, which returns a rank's schedule. Each is defined in the file
// named after its collective, and is called only by `make_schedule`.
#pragma once

#include "actors/algorithms/schedules/hosts.hpp"
#include "actors/algorithms/schedules/schedule_key.hpp"
#include "actors/algorithms/schedules/tree.hpp"

#include <span>

namespace antiphon {

/// A `ScheduleKey`, with the rank and group that the schedule is for.
struct ScheduleRequest : ScheduleKey {
  int rank = 0;
  int size = 0;
  std::span<const int> hosts;  ///< The argument for a `Hosts`.

  /// Whether the schedule must have exactly the barrier's frames; see `Algorithm::latency`.
  [[nodiscard]] bool is_small() const noexcept { return algorithm == Algorithm::latency; }
};

Schedule barrier_schedule(const ScheduleRequest& request);
Schedule broadcast_schedule(const ScheduleRequest& request);
Schedule all_reduce_schedule(const ScheduleRequest& request);
Schedule reduce_schedule(const ScheduleRequest& request);  // In all_reduce.cpp.
Schedule reduce_scatter_schedule(const ScheduleRequest& request);
Schedule scan_schedule(const ScheduleRequest& request);        // Inclusive and exclusive.
Schedule all_gather_schedule(const ScheduleRequest& request);  // In gather.cpp.
Schedule gather_schedule(const ScheduleRequest& request);
Schedule scatter_schedule(const ScheduleRequest& request);
Schedule all_to_all_schedule(const ScheduleRequest& request);

// Parts to build schedules from. The `doubling_` ones have exactly the barrier's frames, so a small
// schedule can be any one of them, with local steps before and after.

/// Recursive doubling without data: the frames of the signature check.
Schedule doubling_barrier(int rank, int size);
/// Broadcasts the first `blocks` blocks of `space` from the request's root.
Schedule doubling_broadcast(const ScheduleRequest& request, Space space, int blocks);
/// Copies the input of every rank r to block r of `space`.
Schedule doubling_all_gather(const ScheduleRequest& request, Space space);
/// Reduces the inputs into `result`. If that is `Space::partial`, the reduction is not finished.
Schedule doubling_all_reduce(const ScheduleRequest& request, Space result);
/// Broadcasts the output down a binary tree of hosts, and then a binary tree within each host. A
/// segment enters each host once, and a rank sends it at most twice in each tree.
Schedule tree_broadcast(int rank, const Hosts& hosts, int root);

}  // namespace antiphon
