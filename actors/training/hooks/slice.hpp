#pragma once

#include <antiphon/buffer.hpp>

#include <cstddef>

namespace antiphon {

/// `count` elements of a contiguous buffer, starting at index `first`.
inline Buffer slice(const Buffer& whole, std::size_t first, std::size_t count) noexcept {
  return {static_cast<std::byte*>(whole.data()) + (first * whole.type().size()), count,
          whole.type(), whole.device(), whole.stream()};
}

}  // namespace antiphon
