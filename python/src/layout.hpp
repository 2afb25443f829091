#pragma once

#include <antiphon/buffer.hpp>

#include "python/antiphon/common/strided_array.hpp"

#include <optional>

namespace antiphon::python {

/// The type and location of an array's elements. They count in C order, whatever the strides.
struct Layout : StridedArray {
  [[nodiscard]] std::size_t count() const noexcept;
  /// Whether a stride of 0 makes several elements share their memory.
  [[nodiscard]] bool repeats_elements() const noexcept;
  /// Empty unless the array is contiguous, or made of evenly spaced rows.
  [[nodiscard]] std::optional<Buffer> as_buffer() const;

  /// Copies the elements of an array in host memory to `packed`.
  void pack(std::byte* packed) const;
  /// Copies them back.
  void unpack(const std::byte* packed) const;

  ElementType type;
  Device device;
  Stream stream;
  bool is_read_only = false;
};

}  // namespace antiphon::python
