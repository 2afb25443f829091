#pragma once

#include "actors/collectives/errand.hpp"
#include "actors/collectives/operands.hpp"
#include "actors/kernels/identity.hpp"
#include "actors/kernels/kernel.hpp"
#include "actors/operation.hpp"
#include "runtime/settings.hpp"

#include <array>
#include <memory>

// Chooses each collective's algorithm, from nothing but what all ranks have agreed on.

namespace antiphon {

/// How a collective's elements are combined, if they are.
struct Arithmetic {
  const Kernel* kernel = nullptr;
  std::shared_ptr<Errand> errand;  ///< In the place of a kernel.
  Number factor{1.0};
  int divisor = 1;
  Identity identity;
  /// The bytes of a unit, in each `Form`. A unit is a real number, an element of a custom
  /// reduction, or else a byte.
  std::array<std::size_t, 2> unit_bytes{1, 1};
  std::size_t units_per_element = 1;

  [[nodiscard]] std::size_t bytes(Form form) const noexcept {
    return unit_bytes[Kernel::index(form)];
  }
};

/// Reads the factor, and so is for when the collective starts. Throws `Error` for a bad one.
[[nodiscard]] Arithmetic arithmetic_for(const std::shared_ptr<CollectiveOperation>& collective);

/// A schedule, and how the blocks are cut up for it, which is the same on every rank.
struct Plan {
  static constexpr std::size_t max_window = 8;

  const Script& script;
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
/// Whether its schedule leaves alone what it has sent, for peers to read in place.
[[nodiscard]] bool may_lend(const Operands& operands) noexcept;

[[nodiscard]] Plan plan_for(const CollectiveOperation& collective, const Arithmetic& arithmetic,
                            Algorithm algorithm, const Settings& settings);

}  // namespace antiphon
