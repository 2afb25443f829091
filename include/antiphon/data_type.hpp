#pragma once

#include <antiphon/export.hpp>
#include <antiphon/half.hpp>

#include <bit>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace antiphon {

/// The type of a buffer's elements. The numbers are part of the protocol, and never change.
enum class DataType : std::uint8_t {
  boolean = 0,
  i8 = 1,
  i16 = 2,
  i32 = 3,
  i64 = 4,
  u8 = 5,
  u16 = 6,
  u32 = 7,
  u64 = 8,
  f16 = 9,
  bf16 = 10,
  f32 = 11,
  f64 = 12,
  c64 = 13,     ///< `std::complex<float>`
  c128 = 14,    ///< `std::complex<double>`
  byte = 15,    ///< `std::byte` and `char`; cannot be reduced
  opaque = 16,  ///< Any other trivially copyable type; cannot be reduced
};

ANTIPHON_API std::string_view to_string(DataType type) noexcept;
ANTIPHON_API std::ostream& operator<<(std::ostream& out, DataType type);

/// The size of one element in bytes. It is 0 for `opaque`, whose size only an `ElementType` knows.
constexpr std::size_t size_of(DataType type) noexcept {
  using enum DataType;
  switch (type) {
    case boolean:
    case i8:
    case u8:
    case byte: return 1;
    case i16:
    case u16:
    case f16:
    case bf16: return 2;
    case i32:
    case u32:
    case f32: return 4;
    case i64:
    case u64:
    case f64:
    case c64: return 8;
    case c128: return 16;
    case opaque: break;
  }
  return 0;
}

/// A type that a buffer may hold: its bytes must mean the same in another process.
template <class T>
concept Element = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                  !std::is_member_pointer_v<T> && !std::is_null_pointer_v<T>;

namespace detail {

template <class T>
inline constexpr DataType data_type_for = DataType::opaque;
template <std::integral T>
  requires(sizeof(T) <= sizeof(std::uint64_t))
inline constexpr DataType data_type_for<T> =
    static_cast<DataType>(static_cast<int>(std::is_signed_v<T> ? DataType::i8 : DataType::u8) +
                          std::countr_zero(sizeof(T)));
// clang-format off
template <> inline constexpr DataType data_type_for<bool> = DataType::boolean;
template <> inline constexpr DataType data_type_for<char> = DataType::byte;
template <> inline constexpr DataType data_type_for<std::byte> = DataType::byte;
template <> inline constexpr DataType data_type_for<Float16> = DataType::f16;
template <> inline constexpr DataType data_type_for<BFloat16> = DataType::bf16;
template <> inline constexpr DataType data_type_for<float> = DataType::f32;
template <> inline constexpr DataType data_type_for<double> = DataType::f64;
template <> inline constexpr DataType data_type_for<std::complex<float>> = DataType::c64;
template <> inline constexpr DataType data_type_for<std::complex<double>> = DataType::c128;
// clang-format on

}  // namespace detail

template <Element T>
inline constexpr DataType data_type_of = detail::data_type_for<std::remove_cv_t<T>>;

/// A `DataType` that also distinguishes structs, by their size and qualified name.
class ANTIPHON_API ElementType {
 public:
  constexpr ElementType(DataType data_type = DataType::byte) noexcept
      : ElementType(data_type, static_cast<std::uint32_t>(size_of(data_type)), 0) {}

  template <Element T>
  [[nodiscard]] static ElementType of() noexcept {
    if constexpr (data_type_of<T> == DataType::opaque) {
      static const ElementType type = opaque(std::uint32_t{sizeof(T)}, typeid(T).name());
      return type;
    } else {
      return data_type_of<T>;
    }
  }

  /// The type of a struct of `size` bytes. It equals only a type with the same size and name.
  [[nodiscard]] static ElementType opaque(std::uint32_t size, std::string_view name) noexcept;

  [[nodiscard]] constexpr DataType data_type() const noexcept {
    return static_cast<DataType>(data_type_);
  }
  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  /// A hash of a struct's name; 0 for other types.
  [[nodiscard]] constexpr std::uint32_t fingerprint() const noexcept { return fingerprint_; }

  friend constexpr bool operator==(ElementType, ElementType) = default;

 private:
  constexpr ElementType(DataType data_type, std::uint32_t size, std::uint32_t fingerprint) noexcept
      : size_(size),
        data_type_(static_cast<std::uint8_t>(data_type)),
        fingerprint_(fingerprint & 0xFFFFFFU) {}

  std::uint32_t size_;
  std::uint32_t data_type_ : 8;
  std::uint32_t fingerprint_ : 24;
};

ANTIPHON_API std::string to_string(ElementType type);
ANTIPHON_API std::ostream& operator<<(std::ostream& out, ElementType type);

}  // namespace antiphon
