#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace antiphon::python {

/// The addresses from `begin` up to, but not including, `end`.
struct AddressRange {
  [[nodiscard]] bool intersects(const AddressRange& other) const noexcept {
    return begin < other.end && other.begin < end;
  }

  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

/// The memory that an n-dimensional array occupies.
struct StridedArray {
  struct Dimension {
    std::size_t size;
    std::ptrdiff_t stride;  ///< In bytes. It may be negative or 0.
  };

  /// The range from the lowest element to the highest, gaps included.
  [[nodiscard]] AddressRange address_range() const noexcept {
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    AddressRange range{first, first + item_bytes};
    for (const auto [size, stride] : dimensions) {
      if (size == 0) {
        return {};
      }
      (stride < 0 ? range.begin : range.end) += (size - 1) * static_cast<std::uintptr_t>(stride);
    }
    return range;
  }

  /// Whether two arrays have a byte in common. Two columns of a matrix have none, although their
  /// address ranges intersect. The test can cost as much as copying both arrays.
  [[nodiscard]] bool overlaps(const StridedArray& other) const {
    const AddressRange range = address_range();
    const AddressRange other_range = other.address_range();
    if (!range.intersects(other_range)) {
      return false;
    }
    if (range.begin == other_range.begin || range.end == other_range.end) {
      return true;
    }
    const std::vector<AddressRange> pieces = contiguous_pieces();
    return std::ranges::any_of(other.contiguous_pieces(), [&](const AddressRange& piece) {
      const auto next = std::ranges::upper_bound(pieces, piece.begin, {}, &AddressRange::end);
      return next != pieces.end() && next->intersects(piece);
    });
  }

  /// The contiguous pieces of a non-empty array, sorted by address. All have the same length.
  [[nodiscard]] std::vector<AddressRange> contiguous_pieces() const {
    std::vector<Dimension> sorted = dimensions;
    std::erase_if(sorted, [](Dimension each) { return each.stride == 0; });
    std::ranges::sort(sorted, {}, [](Dimension each) { return std::abs(each.stride); });

    const std::uintptr_t begin = address_range().begin;
    std::vector<AddressRange> pieces{{begin, begin + item_bytes}};
    for (const auto [size, signed_stride] : sorted) {
      const auto stride = static_cast<std::size_t>(std::abs(signed_stride));
      const std::size_t count = pieces.size();
      if (count == 1 && stride == pieces.front().end - begin) {
        pieces.front().end = begin + (stride * size);
        continue;
      }
      for (std::size_t index = 0; index < count * (size - 1); ++index) {
        pieces.push_back({pieces[index].begin + stride, pieces[index].end + stride});
      }
    }
    std::ranges::sort(pieces, {}, &AddressRange::begin);
    return pieces;
  }

  const std::byte* data = nullptr;  ///< The element whose indices are all 0.
  std::size_t item_bytes = 0;
  std::vector<Dimension> dimensions;
};

}  // namespace antiphon::python
