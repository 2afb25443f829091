#pragma once

#include <antiphon/export.hpp>

#include <cstdint>

namespace antiphon {

/// An IEEE 754 binary16 number, for storage: compute in `float`.
class ANTIPHON_API Float16 {
 public:
  Float16() = default;
  /// Rounds to nearest, ties to even.
  explicit Float16(float value) noexcept;
  operator float() const noexcept;

  [[nodiscard]] static constexpr Float16 from_bits(std::uint16_t bits) noexcept {
    Float16 number{};
    number.bits_ = bits;
    return number;
  }
  [[nodiscard]] constexpr std::uint16_t bits() const noexcept { return bits_; }

 private:
  std::uint16_t bits_;
};

/// The upper half of a `float`, for storage: compute in `float`.
class ANTIPHON_API BFloat16 {
 public:
  BFloat16() = default;
  /// Rounds to nearest, ties to even.
  explicit BFloat16(float value) noexcept;
  operator float() const noexcept;

  [[nodiscard]] static constexpr BFloat16 from_bits(std::uint16_t bits) noexcept {
    BFloat16 number{};
    number.bits_ = bits;
    return number;
  }
  [[nodiscard]] constexpr std::uint16_t bits() const noexcept { return bits_; }

 private:
  std::uint16_t bits_;
};

}  // namespace antiphon
