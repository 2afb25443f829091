#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/reduce_op.hpp>

#include <cstdint>
#include <optional>

namespace antiphon {

/// A scalar factor, both as a double and as an integer.
struct Number {
  explicit Number(double value) noexcept;
  /// Reads the first element of a host buffer for which `is_real` holds.
  explicit Number(const ConstBuffer& buffer) noexcept;
  /// Converts a factor that is a number or such a buffer. A missing factor is 1.
  [[nodiscard]] static Number of(const ReduceOp::Factor& factor);

  /// Whether `real` is exact.
  [[nodiscard]] bool fits_double() const noexcept { return Number(real).whole == whole; }

  double real = 0;
  /// The value modulo 2^64, if it is a whole number that a 64-bit integer can hold.
  std::optional<std::uint64_t> whole;
};

/// The bits of `value` in the floating-point `type`, in the low bytes of the result.
[[nodiscard]] std::uint64_t bits_of_real(DataType type, double value) noexcept;

constexpr bool is_integer(DataType type) noexcept {
  return type >= DataType::i8 && type <= DataType::u64;
}

constexpr bool is_real(DataType type) noexcept {
  return type >= DataType::i8 && type <= DataType::f64;
}

constexpr bool holds_one_number(const ConstBuffer& buffer) noexcept {
  return buffer.data() != nullptr && buffer.count() == 1 && is_real(buffer.type().data_type());
}

}  // namespace antiphon
