#pragma once

#include "actors/schedules/schedule.hpp"

namespace antiphon {

/// All three follow the pairwise tree, so they give the same bits.
enum class AllReduceAlgorithm : std::uint8_t {
  /// Every level exchanges the whole buffer: the fewest rounds. It has the barrier's frames.
  doubling,
  /// Every level but the last gives half of what a rank holds away, the last exchanges what is
  /// left, and the results come back the same way: each rank sends less than twice the buffer.
  halving,
  /// Halving at the last level too, so that nothing is overwritten while a peer may be reading it,
  /// and a closing signal that it has been read. Peers can then read the buffers where they lie.
  lending,
};

/// With `premultiply`, the input is first multiplied by the rank's factor.
Schedule all_reduce_schedule(int rank, int size, AllReduceAlgorithm algorithm, bool premultiply);

}  // namespace antiphon
