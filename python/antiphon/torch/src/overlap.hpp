#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace antiphon::torch_backend {

/// The addresses from `begin` up to, but not including, `end`.
struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  [[nodiscard]] bool intersects(const AddressRange& other) const noexcept {
    return begin < other.end && other.begin < end;
  }
};

/// The range from a strided tensor's first element to its last, gaps included.
AddressRange address_range(const at::Tensor& tensor);

/// Whether two strided tensors have a byte in common. Two columns of a matrix have none, although
/// their address ranges intersect. It can cost as much as copying both.
bool share_memory(const at::Tensor& first, const at::Tensor& second);

}  // namespace antiphon::torch_backend
