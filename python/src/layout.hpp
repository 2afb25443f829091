#pragma once

#include <antiphon/buffer.hpp>

#include <optional>
#include <vector>

namespace antiphon::python {

/// Where the elements of an n-dimensional array are. Their order is that of C, whatever the
/// strides.
struct Layout {
  struct Dimension {
    std::size_t size;
    std::ptrdiff_t stride;  ///< In bytes.
  };

  [[nodiscard]] std::size_t count() const noexcept;
  /// Whether it is plain that two elements share their memory.
  [[nodiscard]] bool repeats_elements() const noexcept;
  /// Whether the two have a byte of host memory in common.
  [[nodiscard]] bool overlaps(const Layout& other) const;
  /// Nothing unless it is contiguous, or made of evenly spaced rows.
  [[nodiscard]] std::optional<Buffer> as_buffer() const;

  // For any other, in host memory.
  void pack(std::byte* packed) const;
  void unpack(const std::byte* packed) const;

  std::byte* data = nullptr;
  ElementType type;
  Device device;
  Stream stream;
  bool is_read_only = false;
  std::vector<Dimension> dimensions;
};

}  // namespace antiphon::python
