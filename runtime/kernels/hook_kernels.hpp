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

/// The largest f16 or bf16 of which `count` can be added without an overflow.
inline float largest_term(DataType type, float count) noexcept {
  const std::uint32_t kept_bits = type == DataType::f16 ? 0xFFFF'E000 : 0xFFFF'0000;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(largest_finite(type) / count) &
                              kept_bits);
}

/// Stands for `scale * levels[i]`. The greatest magnitude has the level 127; if that is not finite,
/// the scale is NaN.
struct QuantisedBlock {
  static constexpr std::size_t size = 256;
  static constexpr float max_level = 127;
  /// Adding this rounds to nearest even, which Highway's own does not on every target.
  static constexpr float rounder = 0x1.8p23F;

  float scale;
  std::array<std::int8_t, size> levels;
};

/// A row-major matrix M of f32, and the factors of its approximation P Qᵀ, whose columns are
/// contiguous, and fewer than M's rows and columns.
struct LowRank {
  /// A column of P of which less is left, once it is set apart from the others, has no direction.
  static constexpr double least_remainder = 1e-6;

  std::size_t rows = 0;
  std::size_t columns = 0;
  Buffer m;
  Buffer p;
  Buffer q;
};

/// The arithmetic of the hooks, on one device. Its arguments have been checked.
///
/// The buffers of a call are contiguous, and of f32 unless it says otherwise. The host's work is
/// done on return, and allocates nothing; a GPU's is queued on the first buffer's stream. But for a
/// `LowRank`'s, the bits depend on neither the device nor the caller's floating-point mode.
class HookKernels {
 public:
  virtual ~HookKernels() = default;

  // For any floating-point type, as in `antiphon/kernels.hpp`.
  virtual void cast(const Buffer& output, const ConstBuffer& input, double factor) const = 0;
  virtual void add(const Buffer& sum, const ConstBuffer& term, double factor) const = 0;
  /// The bits of the greatest magnitude, among which a NaN's are greater than infinity's. It waits
  /// for a GPU.
  [[nodiscard]] virtual std::uint64_t greatest_bits(const ConstBuffer& data) const = 0;

  // For any type.
  virtual void copy(const Buffer& output, const ConstBuffer& input) const = 0;
  virtual void zero(const Buffer& data) const = 0;

  /// Rounds `(gradient + error) / divisor` into `rounded`, of f16 or bf16. What that misses of
  /// `gradient + error` is the new `error`, unless it is not finite.
  ///
  /// The error causes no overflow. If `gradient` fits the type, the result is limited to
  /// `largest_term`; if only `gradient / divisor` fits, to `largest_finite`.
  virtual void round_with_feedback(const Buffer& rounded, const Buffer& error,
                                   const ConstBuffer& gradient, int divisor) const = 0;

  /// Limits the finite `values` to ±`limit`, adds what that cuts off to `excess`, and then
  /// multiplies the values by `factor`.
  virtual void saturate(const Buffer& values, const Buffer& excess, float limit,
                        float factor) const = 0;

  /// Fills `QuantisedBlock`s from as many `values`, which keep what that misses of them.
  virtual void quantise(const Buffer& blocks, const Buffer& values) const = 0;
  /// `sum += blocks / divisor`. The blocks may have more elements than `sum`.
  virtual void add_dequantised(const Buffer& sum, const ConstBuffer& blocks, int divisor) const = 0;

  /// Fills `values` with those of `all` that have the greatest magnitudes, and `places`, of u32,
  /// with where they are. A NaN is greatest, and of equals the earlier wins. A zero has the place
  /// 0. `scratch` has a u32 for each of `all`.
  virtual void select_greatest(const Buffer& places, const Buffer& values, const ConstBuffer& all,
                               const Buffer& scratch) const = 0;
  /// `sum[places] += values / divisor`, for one such selection.
  virtual void scatter_add(const Buffer& sum, const ConstBuffer& places, const ConstBuffer& values,
                           int divisor) const = 0;

  // Each of these two first makes the columns of the factor that it reads orthonormal. One that is
  // zero, not finite, or a combination of the earlier ones is drawn from `seed` instead. The bits
  // are the same on every processor of one architecture, and on every GPU of one model.

  /// P = M Q
  virtual void find_p(const LowRank& matrix, std::uint64_t seed) const = 0;
  /// Q = Mᵀ P
  virtual void find_q(const LowRank& matrix, std::uint64_t seed) const = 0;
  /// Writes P Qᵀ to `approximation`, and takes it from M.
  virtual void split_off(const LowRank& matrix, const Buffer& approximation) const = 0;
};

[[nodiscard]] const HookKernels& host_kernels();

/// Those of the device that `buffer` is on.
[[nodiscard]] const HookKernels& kernels_for(const ConstBuffer& buffer);

/// Throws `ErrorCode::invalid_argument` unless `buffer` is fit for `antiphon/kernels.hpp`. The
/// error has the name of `operation`, and calls the buffer `title`.
void check_floats(const char* operation, std::string_view title, const ConstBuffer& buffer);

}  // namespace antiphon
