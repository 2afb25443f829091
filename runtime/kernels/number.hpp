#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/reduce_op.hpp>

#include <cstdint>
#include <optional>

namespace antiphon {

/// One real number, kept in both of the forms that a reduction may want.
struct Number {
  explicit Number(double value) noexcept;
  /// Reads the first element of a host buffer for which `is_real` holds.
  explicit Number(const ConstBuffer& buffer) noexcept;
  /// For a factor that is a number or such a buffer. No factor counts as 1.
  [[nodiscard]] static Number of(const ReduceOp::Factor& factor);

  /// Whether `real` is not rounded.
  [[nodiscard]] bool fits_double() const noexcept { return Number(real).whole == whole; }

  double real = 0;
  /// The value modulo 2^64, if it is a whole number that a 64-bit integer can hold.
  std::optional<std::uint64_t> whole;
};

/// `value` as a floating-point number of `type`, in the low bytes.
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
