#pragma once

#include <antiphon/group.hpp>

#include <cstdint>
#include <string_view>

namespace antiphon {

/// How far a rank has come.
struct StepCounts {
  std::uint64_t steps = 0;
  /// What `steps` was after the last step for which it had data, and so updated its weights.
  std::uint64_t trained = 0;
};

/// Which rank's weights all ranks are to get, and with what step count.
struct StateSource {
  int rank;             ///< The first of those that have trained furthest.
  std::uint64_t steps;  ///< The most of any rank.
};

/// Checks that all ranks have the same `description`.
Future<StateSource> muster(Group group, std::string_view description, StepCounts own);

/// Gives all ranks the `state` of `root`, on whichever devices its buffers are.
Future<void> broadcast_state(Group group, BufferList state, int root);

}  // namespace antiphon
