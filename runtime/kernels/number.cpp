#include "runtime/kernels/number.hpp"

#include <bit>
#include <cmath>
#include <cstring>

namespace antiphon {
namespace {

template <class T>
Number read(const void* data) noexcept {
  T value{};
  std::memcpy(&value, data, sizeof value);
  Number number(static_cast<double>(value));
  if constexpr (std::integral<T>) {
    number.whole = static_cast<std::uint64_t>(value);  // NOLINT(*-signed-char-misuse): an i8
  }
  return number;
}

Number read(const ConstBuffer& buffer) noexcept {
  const void* data = buffer.data();
  switch (buffer.type().data_type()) {
    case DataType::i8: return read<std::int8_t>(data);
    case DataType::i16: return read<std::int16_t>(data);
    case DataType::i32: return read<std::int32_t>(data);
    case DataType::i64: return read<std::int64_t>(data);
    case DataType::u8: return read<std::uint8_t>(data);
    case DataType::u16: return read<std::uint16_t>(data);
    case DataType::u32: return read<std::uint32_t>(data);
    case DataType::u64: return read<std::uint64_t>(data);
    case DataType::f16: return read<Float16>(data);
    case DataType::bf16: return read<BFloat16>(data);
    case DataType::f32: return read<float>(data);
    default: return read<double>(data);
  }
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

Number::Number(const ConstBuffer& buffer) noexcept : Number(read(buffer)) {}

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
