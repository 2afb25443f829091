#pragma once

#include <antiphon/buffer.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace antiphon {

constexpr bool is_floating(ElementType type) noexcept {
  return type.data_type() >= DataType::f16 && type.data_type() <= DataType::f64;
}

/// The largest finite f32 that a floating-point `type` can hold.
constexpr float largest_finite(DataType type) noexcept {
  return type == DataType::f16    ? 0x1.ffcp15F
         : type == DataType::bf16 ? 0x1.fep127F
                                  : 0x1.fffffep127F;
}

/// The largest f16 or bf16 value such that the sum of `count` such values does not overflow.
inline float largest_term(DataType type, float count) noexcept {
  const std::uint32_t kept_bits = type == DataType::f16 ? 0xFFFF'E000 : 0xFFFF'0000;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(largest_finite(type) / count) &
                              kept_bits);
}

/// Represents the values `scale * levels[i]`. The largest magnitude has the level 127. If that
/// magnitude is not finite, the scale is NaN.
struct QuantisedBlock {
  static constexpr std::size_t size = 256;
  static constexpr float max_level = 127;
  /// Adding and subtracting this rounds to nearest even. Highway's `Round` does not on every
  /// target.
  static constexpr float rounder = 0x1.8p23F;

  float scale;
  std::array<std::int8_t, size> levels;
};

/// A row-major f32 matrix M, and the factors of its approximation P Qᵀ. P and Q are column-major,
/// and have fewer columns than M has rows or columns.
struct LowRank {
  /// A unit column whose norm is below this after Gram-Schmidt counts as linearly dependent.
  static constexpr double min_remaining_norm = 1e-6;

  std::size_t rows = 0;
  std::size_t columns = 0;
  Buffer m;
  Buffer p;
  Buffer q;
};

/// The hooks' arithmetic on one device. The caller has checked the arguments.
///
/// Buffers are contiguous, and hold f32 unless a comment says otherwise. On the host, a call is
/// complete on return and allocates nothing. On a GPU, it is enqueued on the first buffer's stream.
/// Except in the `LowRank` kernels, the result's bits depend on neither the device nor the caller's
/// floating-point mode.
class HookKernels {
 public:
  virtual ~HookKernels() = default;

  // For any floating-point type, as in `antiphon/kernels.hpp`.
  virtual void cast(const Buffer& output, const ConstBuffer& input, double factor) const = 0;
  virtual void add(const Buffer& sum, const ConstBuffer& term, double factor) const = 0;
  /// Returns the bits of the largest magnitude, where NaN is larger than infinity. Waits for a GPU.
  [[nodiscard]] virtual std::uint64_t max_magnitude_bits(const ConstBuffer& data) const = 0;

  // For any type.
  virtual void copy(const Buffer& output, const ConstBuffer& input) const = 0;
  virtual void zero(const Buffer& data) const = 0;

  /// Rounds `(gradient + error) / divisor` into `rounded`, which holds f16 or bf16. The part of
  /// `gradient + error` that the rounding lost is the new `error`, or 0 if it is not finite.
  ///
  /// The error causes no overflow. If `gradient` fits the type, the result is limited to
  /// `largest_term`; if only `gradient / divisor` fits, to `largest_finite`.
  virtual void round_with_feedback(const Buffer& rounded, const Buffer& error,
                                   const ConstBuffer& gradient, int divisor) const = 0;

  /// Clamps the finite `values` to ±`limit`, adds the parts that were cut off to `excess`, and then
  /// multiplies the values by `factor`.
  virtual void saturate(const Buffer& values, const Buffer& excess, float limit,
                        float factor) const = 0;

  /// Quantises `values` into `blocks`, and leaves the quantisation error in `values`.
  virtual void quantise(const Buffer& blocks, const Buffer& values) const = 0;
  /// `sum += blocks / divisor`. The blocks may have more elements than `sum`.
  virtual void add_dequantised(const Buffer& sum, const ConstBuffer& blocks, int divisor) const = 0;

  /// Writes the elements of `all` with the largest magnitudes to `values`, and their u32 indices to
  /// `indices`. NaN is largest, and a tie goes to the lower index. A selected zero has the index 0.
  /// `scratch` has a u32 for each element of `all`.
  virtual void select_largest(const Buffer& indices, const Buffer& values, const ConstBuffer& all,
                              const Buffer& scratch) const = 0;
  /// `sum[indices] += values / divisor`, for one result of `select_largest`.
  virtual void scatter_add(const Buffer& sum, const ConstBuffer& indices, const ConstBuffer& values,
                           int divisor) const = 0;

  // `find_p` and `find_q` first orthonormalise the columns of the factor that they read. A column
  // that is zero, not finite or linearly dependent is replaced by random numbers from `seed`. The
  // bits are the same on every CPU of one architecture, and on every GPU of one model.

  /// P = M Q
  virtual void find_p(const LowRank& matrix, std::uint64_t seed) const = 0;
  /// Q = Mᵀ P
  virtual void find_q(const LowRank& matrix, std::uint64_t seed) const = 0;
  /// Writes P Qᵀ to `approximation`, and subtracts it from M.
  virtual void subtract_approximation(const LowRank& matrix, const Buffer& approximation) const = 0;
};

[[nodiscard]] const HookKernels& host_kernels();

/// The kernels of the device that holds `buffer`.
[[nodiscard]] const HookKernels& kernels_for(const ConstBuffer& buffer);

/// Throws `ErrorCode::invalid_argument` for `operation`, unless `buffer` meets the requirements of
/// `antiphon/kernels.hpp`. The error calls the buffer `label`.
void check_floats(const char* operation, std::string_view label, const ConstBuffer& buffer);

}  // namespace antiphon
