#pragma once

#include "runtime/kernels/region.hpp"

#include <cstddef>
#include <memory>

namespace antiphon {

/// A bounce buffer: presents part of a region as one span. Contiguous bytes are returned in place;
/// other bytes are copied into memory that is allocated on demand. A span is valid until the next
/// call.
class BounceBuffer {
 public:
  [[nodiscard]] Bytes read(const Region& region, std::size_t offset, std::size_t bytes) {
    if (const std::byte* in_place = region.find(offset, bytes)) {
      return {in_place, bytes};
    }
    const MutableBytes copy = memory(bytes);
    region.read(offset, copy);
    return copy;
  }

  [[nodiscard]] MutableBytes memory(std::size_t bytes) {
    if (bytes > capacity_) {
      memory_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
      capacity_ = bytes;
    }
    return {memory_.get(), bytes};
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::size_t capacity_ = 0;
};

}  // namespace antiphon
