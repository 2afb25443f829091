#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace antiphon {

/// The reductions of PyTorch's c10d, with the same names and numbers. `CUSTOM` stands for any
/// reduction from `ReduceOp::custom`.
enum class RedOpType : std::uint8_t {
  SUM = 0,
  AVG = 1,
  PRODUCT = 2,
  MIN = 3,
  MAX = 4,
  BAND = 5,
  BOR = 6,
  BXOR = 7,
  PREMUL_SUM = 8,
  CUSTOM = 255,
};

namespace detail {

/// A user's reduction, with its type erased.
struct CustomReduction {
  static constexpr std::size_t max_element_bytes = std::size_t{64} * 1024;
  static constexpr std::size_t alignment = 64;

  ElementType type;
  std::string name;
  /// Replaces each of `count` elements of `left` by its combination with that of `right`.
  std::function<void(void* left, const void* right, std::size_t count)> combine;
};

}  // namespace detail

template <>
inline constexpr bool detail::is_argument<RedOpType> = true;

/// A reduction: its `RedOpType` and, for PREMUL_SUM, this rank's factor.
///
/// | types | reductions |
/// |---|---|
/// | the integers | all |
/// | `bool` | all but AVG and PREMUL_SUM. SUM and MAX are `or`; PRODUCT and MIN are `and` |
/// | `Float16`, `BFloat16`, `float`, `double` | all but BAND, BOR and BXOR |
/// | `std::complex` | SUM, AVG and PREMUL_SUM |
/// | `std::byte`, `char`, structs | only `custom` |
///
/// These rules hold on the host. NCCL follows only some of them; see `Group::reproducible`.
/// - The order is the pairwise tree over ranks, ((0+1)+(2+3))+..., in which a value without a
///   partner moves up a level unchanged. A scan at rank k is that tree over ranks 0 to k.
/// - f16 and bf16 accumulate in f32, and round once, to nearest even.
/// - A NaN propagates, in MIN and MAX too, as the positive quiet NaN. -0 is less than +0.
/// - Sums and products of integers wrap. Their AVG is the exact mean, rounded toward zero.
/// - A floating-point AVG never overflows: each input is first divided by the group's size rounded
///   up to a power of two. The result has the bits of the sum divided by the size, unless that
///   division makes an input subnormal. A scan's AVG divides by the number of its inputs.
/// - PREMUL_SUM's factor is real. It is rounded to f32 for f16, bf16, f32 and c64, and must be a
///   whole number for integers.
/// - The identity, which an exclusive scan gives rank 0, is 0; or 1 for PRODUCT, the greatest value
///   for MIN, the least for MAX (infinities, for floats), and all ones for BAND.
class ANTIPHON_API ReduceOp {
 public:
  // Spelled out, since GCC 12 crashes on a member's `using enum` that a template refers to.
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr RedOpType SUM = RedOpType::SUM;
  static constexpr RedOpType AVG = RedOpType::AVG;
  static constexpr RedOpType PRODUCT = RedOpType::PRODUCT;
  static constexpr RedOpType MIN = RedOpType::MIN;
  static constexpr RedOpType MAX = RedOpType::MAX;
  static constexpr RedOpType BAND = RedOpType::BAND;
  static constexpr RedOpType BOR = RedOpType::BOR;
  static constexpr RedOpType BXOR = RedOpType::BXOR;
  static constexpr RedOpType PREMUL_SUM = RedOpType::PREMUL_SUM;
  // NOLINTEND(readability-identifier-naming)

  /// Nothing, a number, or a borrowed buffer of one element. A number is a `double`, unless it is
  /// an integer that a `double` cannot hold exactly.
  using Factor = std::variant<std::monostate, double, ConstBuffer, std::int64_t, std::uint64_t>;

  constexpr ReduceOp(RedOpType op = RedOpType::SUM) noexcept : op_(op) {}

  /// The sum over ranks of `factor` times the data. Each rank passes its own factor.
  [[nodiscard]] static ReduceOp premul_sum(double factor) noexcept;

  /// The same with an integer, which is exact for integer data however large it is.
  template <std::integral T>
  [[nodiscard]] static ReduceOp premul_sum(T factor) noexcept {
    using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
    return premul_sum_by_integer(Factor(std::in_place_type<Wide>, factor));
  }

  /// The same with a buffer of one real number, which is borrowed: it is read when an operation
  /// starts, and must live until the operation completes. Any other buffer fails the operation.
  template <std::convertible_to<ConstBuffer> T>
    requires(!std::convertible_to<T, double>)
  [[nodiscard]] static ReduceOp premul_sum(T&& factor) {
    ReduceOp op(PREMUL_SUM);
    op.factor_ = ConstBuffer(std::forward<T>(factor));
    return op;
  }

  /// A reduction of your own, on any `T`, structs too: `function(a, b)` combines two elements.
  ///
  /// `function` is applied in the order of the pairwise tree, with `a` from the lower ranks, so it
  /// need be neither commutative nor associative. It runs on the thread that waits for the result,
  /// or on a completion thread, and for several operations perhaps at once. It is not called after
  /// the operation has completed, but may be destroyed on such a thread a little later. If it
  /// throws, the operation fails, and so does its group or key, as after a cancellation. Ranks that
  /// pass different `name`s get `ErrorCode::mismatch`.
  ///
  /// `function` works on copies of the data, and may block. `T` has at most 64 KiB, and an
  /// alignment of at most 64.
  template <Element T, std::regular_invocable<const T&, const T&> Function>
  [[nodiscard]] static ReduceOp custom(Function function, std::string name = {}) {
    using detail::CustomReduction;
    static_assert(sizeof(T) <= CustomReduction::max_element_bytes);
    static_assert(alignof(T) <= CustomReduction::alignment);
    const auto shared = std::make_shared<const Function>(std::move(function));
    const auto combine = [shared](void* left, const void* right, std::size_t count) {
      for (std::size_t index = 0; index < count; ++index) {
        T& own = static_cast<T*>(left)[index];
        own = std::invoke(*shared, std::as_const(own), static_cast<const T*>(right)[index]);
      }
    };
    ReduceOp op(RedOpType::CUSTOM);
    op.custom_ = std::make_shared<const CustomReduction>(
        CustomReduction{ElementType::of<T>(), std::move(name), combine});
    return op;
  }

  /// Parses a name in any letter case: "sum", "avg" or "mean", "product" or "prod", "min", "max",
  /// "band", "bor", "bxor", "premul_sum(0.5)". Throws `ErrorCode::invalid_argument`.
  [[nodiscard]] static ReduceOp parse(std::string_view text);

  /// Serialises the reduction in a form that every later release can read. A buffer factor is
  /// stored as its current value. Throws `ErrorCode::invalid_argument` for a custom reduction, and
  /// for an integer factor that a `double` cannot hold exactly.
  ///
  /// | bytes | version 1 |
  /// |---|---|
  /// | 0-3 | `AROP` |
  /// | 4 | the version, 1 |
  /// | 5 | the `RedOpType` |
  /// | 6 | 1 if there is a factor, else 0 |
  /// | 7 | 0 |
  /// | 8-15 | the factor as a little-endian f64, or zeros |
  [[nodiscard]] std::vector<std::byte> box() const;
  /// Throws `ErrorCode::invalid_argument` unless `boxed` is exactly a result of `box`.
  [[nodiscard]] static ReduceOp unbox(std::span<const std::byte> boxed);

  [[nodiscard]] constexpr RedOpType op() const noexcept { return op_; }
  [[nodiscard]] constexpr const Factor& factor() const noexcept { return factor_; }

  /// For the library. Null unless the reduction comes from `custom`.
  [[nodiscard]] const std::shared_ptr<const detail::CustomReduction>& custom_reduction()
      const noexcept {
    return custom_;
  }

  /// Compares numbers by value, and buffers and custom functions by identity.
  friend bool operator==(const ReduceOp&, const ReduceOp&) = default;
  /// Ignores the factor, as c10d does.
  friend constexpr bool operator==(const ReduceOp& a, RedOpType b) noexcept { return a.op_ == b; }

 private:
  static ReduceOp premul_sum_by_integer(const Factor& integer) noexcept;

  RedOpType op_;
  Factor factor_;
  std::shared_ptr<const detail::CustomReduction> custom_;
};

ANTIPHON_API std::string_view to_string(RedOpType op) noexcept;
ANTIPHON_API std::string to_string(const ReduceOp& op);
ANTIPHON_API std::ostream& operator<<(std::ostream& out, RedOpType op);
ANTIPHON_API std::ostream& operator<<(std::ostream& out, const ReduceOp& op);

}  // namespace antiphon
