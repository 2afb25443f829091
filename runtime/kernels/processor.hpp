#pragma once

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/gpu_kernels.hpp"
#include "runtime/kernels/region.hpp"

#include <memory>

namespace antiphon {

/// The device that runs copies and kernels: the host, synchronously, or a GPU, in the order of a
/// stream. Memory that is passed to a GPU must be that GPU's memory, or `Pinned`.
class Processor {
 public:
  class Memory;

  /// The host.
  Processor() = default;
  Processor(Gpu& gpu, Stream stream) noexcept : gpu_(&gpu), stream_(stream) {}

  /// Null for the host.
  [[nodiscard]] Gpu* gpu() const noexcept { return gpu_; }
  [[nodiscard]] Stream stream() const noexcept { return stream_; }

  /// `to` and `from` are the same memory, or do not overlap.
  void copy(std::byte* to, Bytes from) const {
    if (to != from.data() && !from.empty()) {
      gpu_ != nullptr ? gpu_->copy(stream_, to, from) : copy_bytes(to, from);
    }
  }

  void zero(MutableBytes bytes) const;
  void read(const Region& region, std::size_t offset, MutableBytes to) const;
  void write(const Region& region, std::size_t offset, Bytes from) const;

 private:
  void copy_rows(const Region::Rows& to, const Region::Rows& from) const;

  Gpu* gpu_ = nullptr;
  Stream stream_;
};

/// Scratch memory of one processor, allocated on demand.
class Processor::Memory {
 public:
  /// Returns `bytes` bytes. The contents are lost if the memory has to grow.
  [[nodiscard]] MutableBytes get(const Processor& processor, std::size_t bytes) {
    if (bytes > capacity_) {
      allocate(processor, bytes);
    }
    return {memory_.get(), bytes};
  }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }

 private:
  struct Free {
    void operator()(std::byte* memory) const noexcept;
    Processor processor;
  };

  void allocate(const Processor& processor, std::size_t bytes);

  std::unique_ptr<std::byte, Free> memory_{nullptr, Free{Processor()}};
  std::size_t capacity_ = 0;
};

// These copy between a buffer on any device and any host memory. They wait for the buffer's stream,
// so they must not be called on the loop.

void read_and_wait(const ConstBuffer& buffer, MutableBytes to);
void write_and_wait(const Buffer& buffer, Bytes from);

}  // namespace antiphon
