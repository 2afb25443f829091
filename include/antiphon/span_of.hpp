#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include <span>
#include <type_traits>

namespace antiphon {

namespace detail {
ANTIPHON_API void check_span(const ConstBuffer& buffer, ElementType type);
}

/// A typed view of the elements of `buffer`. Throws `ErrorCode::invalid_argument` unless they are
/// `T`s, contiguous and in host memory.
template <Element T, class Void>
[[nodiscard]] auto span_of(const BasicBuffer<Void>& buffer) {
  using Visible = std::conditional_t<std::is_const_v<Void>, const T, T>;
  detail::check_span(buffer, ElementType::of<T>());
  return std::span<Visible>(static_cast<Visible*>(buffer.data()), buffer.count());
}

}  // namespace antiphon
