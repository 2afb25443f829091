#pragma once

#include <antiphon/group.hpp>

#include <cstdint>
#include <string_view>

namespace antiphon {

/// A rank's progress in training.
struct StepCounts {
  std::uint64_t steps = 0;
  /// The value of `steps` after the last step in which the rank had data, and so updated its
  /// weights.
  std::uint64_t trained = 0;
};

/// The rank whose weights are broadcast, and the step count that all ranks adopt.
struct StateSource {
  int rank;             ///< The lowest of the ranks that have trained furthest.
  std::uint64_t steps;  ///< The maximum over all ranks.
};

/// A collective. Fails with `ErrorCode::mismatch` unless all ranks have the same `description`.
Future<StateSource> choose_state_source(Group group, std::string_view description, StepCounts own);

/// Broadcasts the `state` of `root`. The buffers may be on different devices.
Future<void> broadcast_state(Group group, BufferList state, int root);

}  // namespace antiphon
