#pragma once

#include <antiphon/reduce_op.hpp>

#include <cstdint>

namespace antiphon {

/// The reduction of no values, as many times as fit: 0 for a sum or an average, 1 for a product,
/// the type's greatest value for MIN. For a reduction that `is_defined`.
[[nodiscard]] std::uint64_t identity_pattern(DataType type, RedOpType op) noexcept;

}  // namespace antiphon
