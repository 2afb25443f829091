#pragma once

#include "actors/algorithms/schedules/schedule.hpp"

#include <compare>
#include <cstdint>
#include <span>

namespace antiphon {

/// What a collective does with its data.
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

enum class Algorithm : std::uint8_t {
  latency,    ///< The fewest rounds.
  bandwidth,  ///< The fewest bytes.
  /// The same, but nothing is overwritten or given back while a peer may be reading it. Peers can
  /// then read the buffers where they lie.
  lending,
};

/// All that a schedule depends on, apart from the group.
struct ScheduleKey {
  CollectiveKind kind = CollectiveKind::barrier;
  Algorithm algorithm = Algorithm::latency;
  bool premultiply = false;  ///< The input is first multiplied by the rank's factor.
  bool uneven = false;       ///< Blocks may differ in size.
  bool halves_all =
      false;  ///< An all-reduce spends a round more, to reduce each element only once.
  int root = 0;

  friend auto operator<=>(const ScheduleKey&, const ScheduleKey&) = default;
};

/// The steps of `rank`. `hosts` has a number for each rank, equal for the ranks of one host.
Schedule make_schedule(const ScheduleKey& key, int rank, std::span<const int> hosts);

}  // namespace antiphon
