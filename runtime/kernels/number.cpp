#include "runtime/kernels/number.hpp"

#include "runtime/kernels/portable/formats.hpp"

#include <bit>
#include <cmath>
#include <cstring>

namespace antiphon {
namespace {

Number read_number(const ConstBuffer& buffer) noexcept {
  Number number(0.0);
  portable::with_format(buffer.type().data_type(), [&]<class Format>(Format) {
    typename Format::Stored stored{};
    std::memcpy(&stored, buffer.data(), sizeof stored);
    number = Number(static_cast<double>(Format::load(stored)));
    if constexpr (std::integral<typename Format::Lane>) {
      number.whole = static_cast<std::uint64_t>(stored);  // NOLINT(*-signed-char-misuse): an i8
    }
  });
  return number;
}

}  // namespace

std::uint64_t bits_of_real(DataType type, double value) noexcept {
  const auto narrow = static_cast<float>(value);
  switch (type) {
    case DataType::f16: return std::bit_cast<std::uint16_t>(Float16(narrow));
    case DataType::bf16: return std::bit_cast<std::uint16_t>(BFloat16(narrow));
    case DataType::f32: return std::bit_cast<std::uint32_t>(narrow);
    default: return std::bit_cast<std::uint64_t>(value);
  }
}

Number::Number(double value) noexcept : real(value) {
  if (value == std::trunc(value) && value >= -0x1p63 && value < 0x1p64) {
    whole = value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                      : static_cast<std::uint64_t>(value);
  }
}

Number::Number(const ConstBuffer& buffer) noexcept : Number(read_number(buffer)) {}

Number Number::of(const ReduceOp::Factor& factor) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::same_as<T, std::monostate>) {
          return Number(1.0);
        } else {
          return Number(ConstBuffer(value));
        }
      },
      factor);
}

}  // namespace antiphon
