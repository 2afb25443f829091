#include <antiphon/error.hpp>
#include <antiphon/reduce_op.hpp>

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/number.hpp"
#include "runtime/kernels/shape.hpp"
#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstring>
#include <ostream>

namespace antiphon {
namespace {

constexpr auto op_names = std::to_array<std::string_view>(
    {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"});

/// The serialised form of a `ReduceOp`, version 1. `ReduceOp::box` describes it.
struct BoxedReduceOp {
  static constexpr std::array<char, 4> expected_magic{'A', 'R', 'O', 'P'};
  static constexpr std::uint8_t current_version = 1;

  std::array<char, 4> magic = expected_magic;
  std::uint8_t version = current_version;
  std::uint8_t op = 0;
  std::uint8_t has_factor = 0;
  std::uint8_t reserved = 0;
  std::uint64_t factor_bits = 0;
};
static_assert(std::endian::native == std::endian::little, "boxes and frames are little-endian");

[[noreturn]] void throw_invalid_op(const char* operation, std::string reason) {
  throw Error(ErrorCode::invalid_argument, operation, std::move(reason));
}

/// Returns the factor as a double, which is how a `BoxedReduceOp` stores it.
double boxable_value(const ReduceOp::Factor& factor) {
  if (const auto* buffer = std::get_if<ConstBuffer>(&factor);
      buffer != nullptr &&
      (!holds_one_number(*buffer) || buffer->device().type != DeviceType::cpu)) {
    throw_invalid_op("ReduceOp::box", "`factor` is not one real number in host memory");
  }
  const Number number = Number::of(factor);
  if (!number.fits_double()) {
    throw_invalid_op("ReduceOp::box", "`factor` is an integer that a double cannot hold exactly");
  }
  return number.real;
}

}  // namespace

ReduceOp ReduceOp::premul_sum(double factor) noexcept {
  ReduceOp op(PREMUL_SUM);
  op.factor_ = factor;
  return op;
}

ReduceOp ReduceOp::premul_sum_by_integer(const Factor& integer) noexcept {
  const Number number = Number::of(integer);
  ReduceOp op = premul_sum(number.real);
  if (!number.fits_double()) {
    op.factor_ = integer;
  }
  return op;
}

ReduceOp ReduceOp::parse(std::string_view text) {
  const std::string name = lowercase(trimmed(text));
  if (name == "mean") {
    return AVG;
  }
  if (name == "prod") {
    return PRODUCT;
  }
  for (std::size_t index = 0; index < op_names.size(); ++index) {
    if (name == lowercase(op_names[index])) {
      return static_cast<RedOpType>(index);
    }
  }
  if (constexpr std::string_view opening = "premul_sum(";
      name.starts_with(opening) && name.ends_with(')')) {
    const std::string number = name.substr(opening.size(), name.size() - opening.size() - 1);
    if (const auto factor = parse_number<std::uint64_t>(number)) {
      return premul_sum(*factor);
    }
    if (const auto factor = parse_number<std::int64_t>(number); factor && *factor < 0) {
      return premul_sum(*factor);
    }
    if (const auto factor = parse_number<double>(number)) {
      return premul_sum(*factor);
    }
  }
  throw_invalid_op(
      "ReduceOp::parse",
      fmt::format("`text` is \"{}\"; expected sum, avg, mean, product, min, max, band, bor, "
                  "bxor or premul_sum(FACTOR)",
                  text));
}

std::vector<std::byte> ReduceOp::box() const {
  BoxedReduceOp box{.op = static_cast<std::uint8_t>(op_)};
  if (op_ == RedOpType::CUSTOM) {
    throw_invalid_op("ReduceOp::box",
                     "`op` is a custom reduction, whose function has no byte form");
  }
  if (box.op >= op_names.size()) {
    throw_invalid_op("ReduceOp::box", fmt::format("`op` is {}, which is not a RedOpType", box.op));
  }
  if (!std::holds_alternative<std::monostate>(factor_)) {
    box.has_factor = 1;
    box.factor_bits = std::bit_cast<std::uint64_t>(boxable_value(factor_));
  }
  const Bytes bytes = object_bytes(box);
  return {bytes.begin(), bytes.end()};
}

ReduceOp ReduceOp::unbox(std::span<const std::byte> boxed) {
  constexpr const char* operation = "ReduceOp::unbox";
  BoxedReduceOp box{.magic = {}};
  copy_bytes(reinterpret_cast<std::byte*>(&box), boxed.first(std::min(boxed.size(), sizeof box)));
  if (box.magic != BoxedReduceOp::expected_magic) {
    throw_invalid_op(operation, "`boxed` is not a boxed ReduceOp");
  }
  if (box.version != BoxedReduceOp::current_version) {
    throw_invalid_op(operation,
                     fmt::format("`boxed` has format version {}; this release reads version {}",
                                 box.version, BoxedReduceOp::current_version));
  }
  if (boxed.size() != sizeof box) {
    throw_invalid_op(operation,
                     fmt::format("`boxed` has {} bytes, not {}", boxed.size(), sizeof box));
  }
  const auto op = static_cast<RedOpType>(box.op);
  if (box.reserved == 0 && box.has_factor == 1 && op == PREMUL_SUM) {
    return premul_sum(std::bit_cast<double>(box.factor_bits));
  }
  if (box.reserved == 0 && box.has_factor == 0 && box.factor_bits == 0 &&
      box.op < op_names.size()) {
    return op;
  }
  throw_invalid_op(operation, "`boxed` is damaged");
}

std::string_view to_string(RedOpType op) noexcept {
  const auto index = static_cast<std::size_t>(op);
  return index < op_names.size() ? op_names[index] : op == RedOpType::CUSTOM ? "CUSTOM" : "UNKNOWN";
}

std::string to_string(const ReduceOp& op) {
  if (const auto& custom = op.custom_reduction(); custom && !custom->name.empty()) {
    return fmt::format("CUSTOM({})", custom->name);
  }
  return std::visit(
      [&]<class T>(const T& factor) {
        if constexpr (std::same_as<T, std::monostate>) {
          return std::string(to_string(op.op()));
        } else if constexpr (std::same_as<T, ConstBuffer>) {
          return fmt::format("PREMUL_SUM({})", shape_text(factor));
        } else {
          return fmt::format("PREMUL_SUM({})", factor);
        }
      },
      op.factor());
}

std::ostream& operator<<(std::ostream& out, RedOpType op) { return out << to_string(op); }
std::ostream& operator<<(std::ostream& out, const ReduceOp& op) { return out << to_string(op); }

}  // namespace antiphon
