#pragma once

#include <antiphon/reduce_op.hpp>

#include <cstdint>

namespace antiphon {

/// The identity of a reduction, repeated to fill 64 bits: 0 for a sum or an average, 1 for a
/// product, the type's largest value for MIN. Requires `is_defined(op, type)`.
[[nodiscard]] std::uint64_t identity_pattern(DataType type, RedOpType op) noexcept;

}  // namespace antiphon
