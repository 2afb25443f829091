// Chooses and builds the schedule of a collective. docs/architecture.md says how to add one.
#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

#include <compare>
#include <cstdint>
#include <span>

namespace antiphon {

/// How a collective moves its data. Calls that move data in the same way share a kind.
enum class CollectiveKind : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce,
  reduce_scatter,
  scan,
  exclusive_scan,
  all_gather,
  gather,
  scatter,
  all_to_all,
};

/// What a schedule is optimised for. The caller chooses by the size and location of the buffers.
enum class Algorithm : std::uint8_t {
  /// For small data: the fewest rounds. The schedule has exactly the barrier's frames, in the same
  /// order, so that its data can travel as inline payload of the signature check. It runs as one
  /// segment.
  latency,
  /// For large data: the fewest bytes.
  bandwidth,
  /// Like `bandwidth`, for buffers that peers read in place. No step overwrites data that a peer
  /// may still be reading, and the schedule ends only when the peers have finished reading.
  zero_copy,
};

/// Everything that a schedule depends on, apart from the group. A group caches its schedules by
/// this key, so the key has no counts or element types.
struct ScheduleKey {
  CollectiveKind kind = CollectiveKind::barrier;
  Algorithm algorithm = Algorithm::latency;
  bool premultiply = false;  ///< Each rank first multiplies its input by its factor (PREMUL_SUM).
  bool uneven = false;       ///< The ranks' blocks may differ in size.
  /// A large all-reduce halves at the top level of the tree too. That takes one more round, but
  /// each element is reduced on only one rank.
  bool halves_top_level = false;
  int root = 0;

  friend auto operator<=>(const ScheduleKey&, const ScheduleKey&) = default;
};

/// Returns the steps of `rank`. `hosts` has a number for each rank of the group, which is equal for
/// the ranks of one host. All ranks must pass the same `key` and `hosts`.
Schedule make_schedule(const ScheduleKey& key, int rank, std::span<const int> hosts);

}  // namespace antiphon
