#include "python/src/layout.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <span>

namespace antiphon::python {
namespace {

using Dimension = Layout::Dimension;

/// An array's elements in C order, as runs of contiguous bytes, in the fewest dimensions.
struct Runs {
  explicit Runs(const Layout& layout)
      : first(const_cast<std::byte*>(layout.data)), bytes(layout.item_bytes) {
    for (const Dimension& next : std::views::reverse(layout.dimensions)) {
      if (next.size == 1) {
        continue;
      }
      if (outer.empty() && std::cmp_equal(next.stride, bytes)) {
        bytes *= next.size;
      } else if (!outer.empty() && next.stride == outer.back().stride * static_cast<std::ptrdiff_t>(
                                                                            outer.back().size)) {
        outer.back().size *= next.size;
      } else {
        outer.push_back(next);
      }
    }
  }

  /// Calls `visit(run)` for each run that `dimensions` span from `run` on.
  static void for_each(std::span<const Dimension> dimensions, std::byte* run, const auto& visit) {
    if (dimensions.empty()) {
      visit(run);
      return;
    }
    const auto [size, stride] = dimensions.back();
    for (std::size_t left = size; left > 0; --left, run += stride) {
      for_each(dimensions.first(dimensions.size() - 1), run, visit);
    }
  }

  std::byte* first;
  std::size_t bytes;
  std::vector<Dimension> outer;  ///< The dimensions around a run, innermost first.
};

}  // namespace

std::size_t Layout::count() const noexcept {
  std::size_t product = 1;
  for (const Dimension& dimension : dimensions) {
    product *= dimension.size;
  }
  return product;
}

bool Layout::repeats_elements() const noexcept {
  return count() > 0 && std::ranges::any_of(dimensions, [](Dimension each) {
           return each.size > 1 && each.stride == 0;
         });
}

std::optional<Buffer> Layout::as_buffer() const {
  const Runs runs(*this);
  const Buffer buffer(runs.first, count(), type, device, stream);
  if (runs.outer.empty() || buffer.count() == 0) {
    return buffer;
  }
  const auto stride =
      static_cast<std::size_t>(std::max<std::ptrdiff_t>(runs.outer.front().stride, 0));
  if (runs.outer.size() > 1 || stride < runs.bytes || stride % type.size() != 0) {
    return std::nullopt;
  }
  return buffer.with_stride(stride / type.size(), runs.bytes / type.size());
}

void Layout::pack(std::byte* packed) const {
  const Runs runs(*this);
  const auto copy = [&](const std::byte* run) { packed = std::copy_n(run, runs.bytes, packed); };
  Runs::for_each(runs.outer, runs.first, copy);
}

void Layout::unpack(const std::byte* packed) const {
  const Runs runs(*this);
  const auto copy = [&](std::byte* run) {
    std::memcpy(run, std::exchange(packed, packed + runs.bytes), runs.bytes);
  };
  Runs::for_each(runs.outer, runs.first, copy);
}

}  // namespace antiphon::python
