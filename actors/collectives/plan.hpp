#pragma once

#include "actors/collectives/arithmetic.hpp"
#include "actors/collectives/errand.hpp"
#include "actors/collectives/operands.hpp"
#include "actors/operation.hpp"
#include "runtime/system/settings.hpp"

#include <memory>

// Chooses each collective's algorithm, from nothing but what all ranks have agreed on.

namespace antiphon {

/// Reads a factor that is a number or in host memory. Throws `Error` if it does not suit `type`.
[[nodiscard]] Number factor_of(const ReduceOp::Factor& given, DataType type);

/// That of the host. Reads the factor, and so is for when the collective starts.
[[nodiscard]] Arithmetic arithmetic_for(const std::shared_ptr<CollectiveOperation>& collective);

/// A schedule, and how the blocks are cut up for it, which is the same on every rank.
struct Plan {
  static constexpr std::size_t max_window = 8;

  const CachedSchedule& script;
  Algorithm algorithm;
  std::size_t segment_units;
  /// The segments in flight. With their size it bounds the working memory.
  std::size_t window;
};

/// Whether it has no data, on any rank.
[[nodiscard]] inline bool is_empty(const Operands& operands) noexcept {
  return operands.largest_block == 0;
}
/// Whether it should take the algorithm with the fewest rounds.
[[nodiscard]] bool is_small(const CollectiveOperation& collective,
                            const Settings& settings) noexcept;
/// Whether peers should read in place what it sends, which its schedule must then leave alone.
[[nodiscard]] bool may_lend(const CollectiveOperation& collective) noexcept;

[[nodiscard]] Plan plan_for(const CollectiveOperation& collective, const Arithmetic& arithmetic,
                            Algorithm algorithm, const Settings& settings);

}  // namespace antiphon
