#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace antiphon {

/// c10d's reductions, with its names and numbers.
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
};

class ReduceOp;
template <>
inline constexpr bool detail::is_argument<RedOpType> = true;
template <>
inline constexpr bool detail::is_argument<ReduceOp> = true;

/// A reduction: its `RedOpType` and, for PREMUL_SUM, this rank's factor.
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

  /// Nothing, a number, or a borrowed buffer of one element.
  using Factor = std::variant<std::monostate, double, ConstBuffer>;

  constexpr ReduceOp(RedOpType op = RedOpType::SUM) noexcept : op_(op) {}

  /// The sum over ranks of `factor` times the data. Each rank brings its own factor.
  [[nodiscard]] static ReduceOp premul_sum(double factor) noexcept;

  /// The same with a buffer of one real number, which is read when an operation starts and must
  /// live until it completes. An operation refuses any other buffer.
  template <std::convertible_to<ConstBuffer> T>
    requires(!std::convertible_to<T, double>)
  [[nodiscard]] static ReduceOp premul_sum(T&& factor) {
    ReduceOp op(PREMUL_SUM);
    op.factor_ = ConstBuffer(std::forward<T>(factor));
    return op;
  }

  /// Reads a name in any letter case: "sum", "avg" or "mean", "product" or "prod", "min", "max",
  /// "band", "bor", "bxor", "premul_sum(0.5)". Throws `ErrorCode::invalid_argument`.
  [[nodiscard]] static ReduceOp parse(std::string_view text);

  /// A byte form that every later release opens. A buffer factor is boxed as its present value.
  [[nodiscard]] std::vector<std::byte> box() const;
  /// Throws `ErrorCode::invalid_argument` unless `boxed` is just what `box` gave.
  [[nodiscard]] static ReduceOp unbox(std::span<const std::byte> boxed);

  [[nodiscard]] constexpr RedOpType op() const noexcept { return op_; }
  [[nodiscard]] constexpr const Factor& factor() const noexcept { return factor_; }

  /// Compares the factors too: numbers by value, buffers by identity.
  friend bool operator==(const ReduceOp&, const ReduceOp&) = default;
  /// Ignores the factor, as c10d does.
  friend constexpr bool operator==(const ReduceOp& a, RedOpType b) noexcept { return a.op_ == b; }

 private:
  RedOpType op_;
  Factor factor_;
};

ANTIPHON_API std::string_view to_string(RedOpType op) noexcept;
ANTIPHON_API std::string to_string(const ReduceOp& op);
ANTIPHON_API std::ostream& operator<<(std::ostream& out, RedOpType op);
ANTIPHON_API std::ostream& operator<<(std::ostream& out, const ReduceOp& op);

}  // namespace antiphon
