#include <antiphon/data_type.hpp>
#include <antiphon/half.hpp>

#include "runtime/kernels/half_bits.hpp"

#include <fmt/format.h>

#include <array>
#include <ostream>

namespace antiphon {

Float16::Float16(float value) noexcept : bits_(half_bits::to_f16(value)) {}
Float16::operator float() const noexcept { return half_bits::from_f16(bits_); }

BFloat16::BFloat16(float value) noexcept : bits_(half_bits::to_bf16(value)) {}
BFloat16::operator float() const noexcept { return half_bits::from_bf16(bits_); }

std::string_view to_string(DataType type) noexcept {
  static constexpr auto names = std::to_array<std::string_view>(
      {"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64",
       "c64", "c128", "byte", "opaque"});
  const auto index = static_cast<std::size_t>(type);
  return index < names.size() ? names[index] : "unknown";
}

ElementType ElementType::opaque(std::uint32_t size, std::string_view name) noexcept {
  // FNV-1a, since std::hash may differ between the builds that talk to each other.
  std::uint32_t hash = 0x811C9DC5;
  for (const char letter : name) {
    hash = (hash ^ static_cast<unsigned char>(letter)) * 0x01000193;
  }
  return {DataType::opaque, size, hash ^ (hash >> 24U)};
}

std::string to_string(ElementType type) {
  if (type.data_type() == DataType::opaque) {
    return fmt::format("struct#{:06x}({} bytes)", type.fingerprint(), type.size());
  }
  return std::string(to_string(type.data_type()));
}

std::ostream& operator<<(std::ostream& out, DataType type) { return out << to_string(type); }
std::ostream& operator<<(std::ostream& out, ElementType type) { return out << to_string(type); }

}  // namespace antiphon
