#pragma once

#include <antiphon/data_type.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

namespace antiphon {

enum class DeviceType : std::uint8_t { cpu, cuda };

/// Where a buffer's memory lives.
struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;

  friend constexpr bool operator==(Device, Device) = default;
};

/// A GPU stream. An operation starts after the work that is queued on its buffers' streams. Null is
/// the default stream.
struct Stream {
  void* handle = nullptr;

  friend constexpr bool operator==(Stream, Stream) = default;
};

template <class Void>
class BasicBuffer;

namespace detail {

/// True of the library's own argument types, which are trivially copyable but are not data.
template <class T>
inline constexpr bool is_argument = false;
template <class Void>
inline constexpr bool is_argument<BasicBuffer<Void>> = true;

/// A trivially copyable type that holds an address, such as an iterator, a view or `std::ref(x)`.
template <class T>
concept RefersElsewhere = std::ranges::view<T> || !std::same_as<std::unwrap_reference_t<T>, T> ||
                          (!std::is_array_v<T> && requires(T& handle) { *handle; });

template <class T>
inline constexpr bool is_initializer_list = false;
template <class T>
inline constexpr bool is_initializer_list<std::initializer_list<T>> = true;

template <class T>
concept ElementRange =
    std::ranges::contiguous_range<T> && std::ranges::sized_range<T> &&
    Element<std::ranges::range_value_t<T>> && !RefersElsewhere<std::ranges::range_value_t<T>> &&
    !is_argument<std::ranges::range_value_t<T>>;

template <class T>
concept SingleElement =
    Element<std::remove_reference_t<T>> && !std::ranges::range<T> &&
    !RefersElsewhere<std::remove_cvref_t<T>> && !is_argument<std::remove_cvref_t<T>>;

template <ElementRange T>
auto elements_of(T& range) noexcept {
  return std::span(std::ranges::data(range), std::ranges::size(range));
}
template <SingleElement T>
auto elements_of(T& object) noexcept {
  return std::span<T>(std::addressof(object), 1);
}

template <class T>
using ElementOf = typename decltype(elements_of(std::declval<T&>()))::element_type;

}  // namespace detail

/// Data that an operation can borrow: a named contiguous range or object, or a view such as a span.
template <class T>
concept Borrowable = (detail::ElementRange<T> && std::ranges::borrowed_range<T>) ||
                     (detail::SingleElement<T> && std::is_lvalue_reference_v<T>);

/// Data that an operation can own: a container or object that is moved in, or a temporary.
template <class T>
concept Ownable =
    !Borrowable<T> && Borrowable<T&> && std::movable<T> && !detail::is_initializer_list<T>;

/// A non-owning view of typed elements, in host or GPU memory. The elements are contiguous, unless
/// the view comes from `strided` or `with_stride`.
template <class Void>
class BasicBuffer {
 public:
  constexpr BasicBuffer() noexcept = default;

  constexpr BasicBuffer(Void* data, std::size_t count, ElementType type, Device device = {},
                        Stream stream = {}) noexcept
      : data_(data), count_(count), type_(type), device_(device), stream_(stream) {}

  template <Element T>
    requires std::is_convertible_v<T*, Void*>
  BasicBuffer(T* data, std::size_t count) noexcept
      : BasicBuffer(data, count, ElementType::of<T>()) {}

  template <Borrowable T>
    requires std::is_convertible_v<detail::ElementOf<T>*, Void*>
  BasicBuffer(T&& data) noexcept  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : BasicBuffer(detail::elements_of(data).data(), detail::elements_of(data).size()) {}

  template <std::same_as<void> Mutable>
    requires std::is_const_v<Void>
  constexpr BasicBuffer(const BasicBuffer<Mutable>& other) noexcept
      : data_(other.data()),
        count_(other.count()),
        type_(other.type()),
        device_(other.device()),
        stream_(other.stream()),
        stride_(other.stride()),
        width_(other.width()) {}

  /// Returns a view with the same address and count, whose elements lie in rows of `width`. The
  /// rows begin `stride` elements apart. Operations skip the gaps between the rows.
  [[nodiscard]] constexpr BasicBuffer with_stride(std::size_t stride,
                                                  std::size_t width = 1) const noexcept {
    BasicBuffer view = *this;
    view.stride_ = stride;
    view.width_ = width;
    return view;
  }

  [[nodiscard]] constexpr Void* data() const noexcept { return data_; }
  [[nodiscard]] constexpr std::size_t count() const noexcept { return count_; }
  [[nodiscard]] constexpr std::size_t size_bytes() const noexcept { return count_ * type_.size(); }
  [[nodiscard]] constexpr ElementType type() const noexcept { return type_; }
  [[nodiscard]] constexpr Device device() const noexcept { return device_; }
  [[nodiscard]] constexpr Stream stream() const noexcept { return stream_; }
  [[nodiscard]] constexpr std::size_t stride() const noexcept { return stride_; }
  [[nodiscard]] constexpr std::size_t width() const noexcept { return width_; }
  [[nodiscard]] constexpr bool contiguous() const noexcept {
    return stride_ == width_ || count_ <= width_;
  }

  friend constexpr bool operator==(const BasicBuffer&, const BasicBuffer&) = default;

 private:
  Void* data_ = nullptr;
  std::size_t count_ = 0;
  ElementType type_;
  Device device_;
  Stream stream_;
  std::size_t stride_ = 1;
  std::size_t width_ = 1;
};

using Buffer = BasicBuffer<void>;
using ConstBuffer = BasicBuffer<const void>;

/// A view of `rows` rows of `width` elements each. The rows begin at `first`, `stride` elements
/// apart. Column `j` of a row-major grid is `strided(&grid[j], rows, columns)`.
template <Element T>
[[nodiscard]] auto strided(T* first, std::size_t rows, std::size_t stride,
                           std::size_t width = 1) noexcept {
  using View = std::conditional_t<std::is_const_v<T>, ConstBuffer, Buffer>;
  return View(first, rows * width).with_stride(stride, width);
}

}  // namespace antiphon
