// Conversions in integer arithmetic, so that the caller's floating-point mode has no say.

#include <antiphon/half.hpp>

#include <algorithm>
#include <bit>

namespace antiphon {
namespace {

constexpr std::uint32_t f32_sign = 0x8000'0000;
constexpr std::uint32_t f32_infinity = 0x7F80'0000;
constexpr std::uint32_t f16_infinity = 0x7C00;
constexpr std::uint32_t bias_difference = 127 - 15;

/// `value / 2^shift`, to nearest, ties to even.
constexpr std::uint32_t shift_rounding(std::uint32_t value, std::uint32_t shift) noexcept {
  return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1U)) >> shift;
}

constexpr std::uint32_t f16_magnitude(std::uint32_t magnitude) noexcept {
  if (magnitude > f32_infinity) {
    return 0x7E00;
  }
  const std::uint32_t exponent = magnitude >> 23U;
  if (exponent > bias_difference) {
    return std::min(shift_rounding(magnitude - (bias_difference << 23U), 13), f16_infinity);
  }
  const std::uint32_t significand = (magnitude & 0x7F'FFFFU) | 0x80'0000U;
  return shift_rounding(significand, std::min(14 + bias_difference - exponent, 25U));
}

}  // namespace

Float16::Float16(float value) noexcept {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  bits_ = static_cast<std::uint16_t>(((bits & f32_sign) >> 16U) | f16_magnitude(bits & ~f32_sign));
}

Float16::operator float() const noexcept {
  const std::uint32_t magnitude = bits_ & 0x7FFFU;
  std::uint32_t bits = (magnitude << 13U) + (bias_difference << 23U);
  if (magnitude >= f16_infinity) {
    bits |= f32_infinity;
  } else if (magnitude < 0x400) {
    bits = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);  // Exact.
  }
  return std::bit_cast<float>(bits | ((bits_ & 0x8000U) << 16U));
}

BFloat16::BFloat16(float value) noexcept {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool nan = (bits & ~f32_sign) > f32_infinity;
  bits_ = static_cast<std::uint16_t>(nan ? 0x7FC0 : shift_rounding(bits, 16));
}

BFloat16::operator float() const noexcept {
  return std::bit_cast<float>(std::uint32_t{bits_} << 16U);
}

}  // namespace antiphon
