#pragma once

#include "actors/algorithms/arithmetic.hpp"
#include "actors/operations/operation.hpp"
#include "runtime/system/settings.hpp"

// Chooses each collective's algorithm. The choice uses only what all ranks have agreed on.

namespace antiphon {

/// Reads a factor that is a number or in host memory. Throws `Error` if it does not suit `type`.
[[nodiscard]] Number factor_of(const ReduceOp::Factor& given, DataType type);

/// Fills in a default `arithmetic`. It reads the factor, so call it when the collective starts.
void set_arithmetic(Arithmetic& arithmetic, const CollectiveOperation& collective);

/// Whether the collective should use the algorithm with the fewest rounds.
[[nodiscard]] bool is_small(const CollectiveOperation& collective,
                            const Settings& settings) noexcept;

/// Whether peers should read its buffers in place. Its schedule must then not overwrite what it has
/// sent.
[[nodiscard]] bool suits_zero_copy(const CollectiveOperation& collective) noexcept;

/// Whether reading the peers' buffers by CMA is faster than copying them through shared memory.
[[nodiscard]] bool suits_cma(const CollectiveOperation& collective,
                             const Settings& settings) noexcept;

[[nodiscard]] Plan plan_for(const CollectiveOperation& collective, const Arithmetic& arithmetic,
                            Algorithm algorithm, const Settings& settings);

}  // namespace antiphon
