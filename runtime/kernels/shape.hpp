#pragma once

#include <antiphon/buffer.hpp>

#include <cstdint>
#include <string>

namespace antiphon {

/// The element type and count of a buffer.
struct Shape {
  std::uint64_t count = 0;
  ElementType type;

  friend bool operator==(const Shape&, const Shape&) = default;
};

/// "f32[100]"
inline std::string to_string(const Shape& shape) {
  return std::string(to_string(shape.type)) + "[" + std::to_string(shape.count) + "]";
}

inline std::string shape_text(const ConstBuffer& buffer) {
  return to_string(Shape{buffer.count(), buffer.type()});
}

}  // namespace antiphon
