// Conversions of 16-bit floats, for the host and for GPUs. They use integer arithmetic, so the
// caller's floating-point mode has no effect.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

/// Marks a function that a GPU's kernels call too.
#ifdef __CUDACC__
#define ANTIPHON_PORTABLE __host__ __device__
#else
#define ANTIPHON_PORTABLE
#endif

namespace antiphon::half_bits {

inline constexpr std::uint32_t f32_sign = 0x8000'0000;
inline constexpr std::uint32_t f32_infinity = 0x7F80'0000;
inline constexpr std::uint32_t f16_infinity = 0x7C00;
inline constexpr std::uint32_t f16_nan = 0x7E00;
inline constexpr std::uint32_t bias_difference = 127 - 15;

/// `value / 2^shift`, rounded to nearest, ties to even.
ANTIPHON_PORTABLE constexpr std::uint32_t shift_rounding(std::uint32_t value,
                                                         std::uint32_t shift) noexcept {
  return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1U)) >> shift;
}

ANTIPHON_PORTABLE constexpr std::uint32_t f16_magnitude(std::uint32_t magnitude) noexcept {
  if (magnitude > f32_infinity) {
    return f16_nan;
  }
  const std::uint32_t exponent = magnitude >> 23U;
  if (exponent > bias_difference) {
    return std::min(shift_rounding(magnitude - (bias_difference << 23U), 13), +f16_infinity);
  }
  const std::uint32_t significand = (magnitude & 0x7F'FFFFU) | 0x80'0000U;
  return shift_rounding(significand, std::min(14 + bias_difference - exponent, 25U));
}

ANTIPHON_PORTABLE constexpr std::uint16_t to_f16(float value) noexcept {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>(((bits & f32_sign) >> 16U) | f16_magnitude(bits & ~f32_sign));
}

ANTIPHON_PORTABLE constexpr float from_f16(std::uint16_t half) noexcept {
  const std::uint32_t magnitude = half & 0x7FFFU;
  std::uint32_t bits = (magnitude << 13U) + (bias_difference << 23U);
  if (magnitude >= f16_infinity) {
    bits |= f32_infinity;
  } else if (magnitude < 0x400) {
    bits = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);  // Exact.
  }
  return std::bit_cast<float>(bits | ((half & 0x8000U) << 16U));
}

ANTIPHON_PORTABLE constexpr std::uint16_t to_bf16(float value) noexcept {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool nan = (bits & ~f32_sign) > f32_infinity;
  return static_cast<std::uint16_t>(nan ? 0x7FC0 : shift_rounding(bits, 16));
}

ANTIPHON_PORTABLE constexpr float from_bf16(std::uint16_t half) noexcept {
  return std::bit_cast<float>(std::uint32_t{half} << 16U);
}

}  // namespace antiphon::half_bits
