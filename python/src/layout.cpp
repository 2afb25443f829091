#include "python/src/layout.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <span>

namespace antiphon::python {
namespace {

using Dimension = Layout::Dimension;

/// The same elements, as runs of contiguous bytes, in the fewest dimensions.
struct Runs {
  explicit Runs(const Layout& layout) : bytes(layout.type.size()) {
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

  template <class Visit>
  static void for_each(std::span<const Dimension> outer, std::byte* first, Visit& visit) {
    if (outer.empty()) {
      visit(first);
      return;
    }
    for (std::size_t left = outer.back().size; left > 0; --left, first += outer.back().stride) {
      for_each(outer.first(outer.size() - 1), first, visit);
    }
  }

  std::size_t bytes;
  std::vector<Dimension> outer;  ///< The innermost first.
};

/// The first byte of a layout that has elements, and the byte after its last.
std::pair<const std::byte*, const std::byte*> bounds_of(const Layout& layout) noexcept {
  std::pair<const std::byte*, const std::byte*> bounds(layout.data,
                                                       layout.data + layout.type.size());
  for (const auto [size, stride] : layout.dimensions) {
    (stride < 0 ? bounds.first : bounds.second) += static_cast<std::ptrdiff_t>(size - 1) * stride;
  }
  return bounds;
}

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

bool Layout::overlaps(const Layout& other) const {
  if (device != Device() || other.device != Device() || count() == 0 || other.count() == 0) {
    return false;
  }
  const auto [begin, end] = bounds_of(*this);
  const auto [other_begin, other_end] = bounds_of(other);
  if (end <= other_begin || other_end <= begin) {
    return false;
  }
  if (begin == other_begin || end == other_end) {
    return true;
  }
  // They may be interleaved, as two columns of a grid are.
  const Runs own_runs(*this);
  std::vector<const std::byte*> ends;
  auto collect = [&](const std::byte* run) { ends.push_back(run + own_runs.bytes); };
  Runs::for_each(own_runs.outer, data, collect);
  std::ranges::sort(ends);

  const Runs other_runs(other);
  bool has_overlap = false;
  auto compare = [&](const std::byte* run) {
    const auto next = std::ranges::upper_bound(ends, run);
    has_overlap =
        has_overlap || (next != ends.end() && *next - own_runs.bytes < run + other_runs.bytes);
  };
  Runs::for_each(other_runs.outer, other.data, compare);
  return has_overlap;
}

std::optional<Buffer> Layout::as_buffer() const {
  const Buffer buffer(data, count(), type, device, stream);
  const Runs runs(*this);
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
  auto copy = [&](const std::byte* run) { packed = std::copy_n(run, runs.bytes, packed); };
  Runs::for_each(runs.outer, data, copy);
}

void Layout::unpack(const std::byte* packed) const {
  const Runs runs(*this);
  auto copy = [&](std::byte* run) {
    std::memcpy(run, std::exchange(packed, packed + runs.bytes), runs.bytes);
  };
  Runs::for_each(runs.outer, data, copy);
}

}  // namespace antiphon::python
