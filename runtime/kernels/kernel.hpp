#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/reduce_op.hpp>

#include "runtime/kernels/number.hpp"

#include <array>
#include <cstddef>
#include <cstdint>

namespace antiphon {

/// The representation of numbers during a reduction: the caller's element type, or the accumulator
/// type of partial results. f16 and bf16 accumulate in f32. An average's partial results cannot
/// overflow: integers are widened, and floating-point numbers are multiplied by a `scale`, which is
/// a power of two and so changes only the exponent.
enum class Form : std::uint8_t { element, partial };

/// The functions of one reduction, for one type on the host.
///
/// Counts are of real numbers, two for each complex element. Pointers need no alignment. An output
/// is either the same memory as an input of the same form, or overlaps no input. Every `Combine` is
/// commutative bit for bit, and turns any NaN into the canonical NaN.
struct Kernel {
  /// An average of floating-point numbers multiplies each operand of the form `element` by `scale`.
  /// Other reductions ignore it.
  using Combine = void (*)(std::byte* out, const std::byte* a, const std::byte* b,
                           std::size_t count, double scale);
  /// Combines elements, and overwrites `b` with `next` in the same pass.
  using CombineAndRefill = void (*)(std::byte* out, const std::byte* a, std::byte* b,
                                    const std::byte* next, std::size_t count, double scale);
  using Prepare = void (*)(std::byte* partial, const std::byte* input, std::size_t count,
                           const Number& factor);
  using Finish = void (*)(std::byte* output, const std::byte* from, std::size_t count,
                          double divisor);

  [[nodiscard]] Combine combine(Form out, Form a, Form b) const noexcept {
    return combiners[(4 * index(out)) + (2 * index(a)) + index(b)];
  }
  /// Returns the function that divides by `divisor`, and rounds to the element type.
  [[nodiscard]] Finish finish(Form from) const noexcept { return finishers[index(from)]; }

  static constexpr std::size_t index(Form form) noexcept { return static_cast<std::size_t>(form); }

  std::array<std::size_t, 2> sizes;
  std::array<Combine, 8> combiners;
  CombineAndRefill combine_and_refill;
  Prepare prepare;
  std::array<Finish, 2> finishers;
};

/// The `scale` and `divisor` arguments of a reduction's kernel.
struct Scaling {
  /// For an average of `contributors` values, in a group of `group_size` ranks.
  [[nodiscard]] static Scaling of_average(DataType type, int contributors, int group_size) noexcept;

  double scale = 1;    ///< For `Kernel::Combine`.
  double divisor = 1;  ///< For `Kernel::Finish`.
};

/// Whether `op` is defined for `type`.
bool is_defined(RedOpType op, DataType type) noexcept;

/// Returns the kernel for the host's best instruction set. Requires `is_defined(op, type)`.
const Kernel& find_kernel(DataType type, RedOpType op);

}  // namespace antiphon
