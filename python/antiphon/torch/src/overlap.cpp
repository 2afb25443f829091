#include "overlap.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace antiphon::torch_backend {
namespace {

/// The contiguous pieces of a tensor, sorted by address. All have the same length.
std::vector<AddressRange> contiguous_pieces(const at::Tensor& tensor) {
  const std::size_t item_bytes = tensor.itemsize();
  std::vector<std::pair<std::size_t, std::size_t>> dimensions;  // A stride in bytes, and a size.
  for (std::int64_t index = 0; index < tensor.dim(); ++index) {
    if (tensor.stride(index) > 0) {
      dimensions.emplace_back(static_cast<std::size_t>(tensor.stride(index)) * item_bytes,
                              tensor.size(index));
    }
  }
  std::ranges::sort(dimensions);

  const std::uintptr_t begin = address_range(tensor).begin;
  std::vector<AddressRange> pieces{{begin, begin + item_bytes}};
  for (const auto& [stride, size] : dimensions) {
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

}  // namespace

AddressRange address_range(const at::Tensor& tensor) {
  if (tensor.numel() == 0) {
    return {};
  }
  std::int64_t last = 0;
  for (std::int64_t index = 0; index < tensor.dim(); ++index) {
    last += (tensor.size(index) - 1) * tensor.stride(index);
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
  return {begin, begin + (static_cast<std::size_t>(last + 1) * tensor.itemsize())};
}

bool share_memory(const at::Tensor& first, const at::Tensor& second) {
  if (!address_range(first).intersects(address_range(second))) {
    return false;
  }
  const std::vector<AddressRange> pieces = contiguous_pieces(first);
  return std::ranges::any_of(contiguous_pieces(second), [&](const AddressRange& other) {
    const auto next = std::ranges::upper_bound(pieces, other.begin, {}, &AddressRange::end);
    return next != pieces.end() && next->intersects(other);
  });
}

}  // namespace antiphon::torch_backend
