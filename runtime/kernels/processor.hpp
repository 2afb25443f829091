#pragma once

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/gpu_kernels.hpp"
#include "runtime/kernels/region.hpp"

#include <memory>

namespace antiphon {

class DeferredStream;

/// The device that runs copies and kernels: the host, synchronously, or a GPU, in the order of a
/// stream. Memory that is passed to a GPU must be that GPU's memory, or `Pinned`.
class Processor {
 public:
  class Memory;

  /// The host.
  Processor() = default;
  Processor(Gpu& gpu, Stream stream) noexcept : gpu_(&gpu), stream_(stream) {}
  /// A GPU, for the loop. Calls are queued on `stream`, which must outlive their use.
  explicit Processor(DeferredStream& stream) noexcept;

  /// Null for the host.
  [[nodiscard]] Gpu* gpu() const noexcept { return gpu_; }
  [[nodiscard]] Stream stream() const noexcept { return stream_; }
  /// Null unless the calls are deferred.
  [[nodiscard]] DeferredStream* deferred() const noexcept { return deferred_; }

  /// `to` and `from` are the same memory, or do not overlap.
  void copy(std::byte* to, Bytes from) const {
    if (to != from.data() && !from.empty()) {
      gpu_ != nullptr ? copy_on_gpu(to, from) : copy_bytes(to, from);
    }
  }

  void zero(MutableBytes bytes) const;
  void read(const Region& region, std::size_t offset, MutableBytes to) const;
  void write(const Region& region, std::size_t offset, Bytes from) const;

  // Only for a GPU. These are the functions of `GpuKernels`.

  void combine(DataType type, RedOpType op, GpuKernels::Output out, GpuKernels::Input a,
               GpuKernels::Input b, std::size_t count, double scale) const;
  void prepare(DataType type, std::byte* partial, const std::byte* input, std::size_t count,
               const Number& factor) const;
  void finish(DataType type, RedOpType op, std::byte* output, GpuKernels::Input from,
              std::size_t count, double divisor) const;
  void fill(MutableBytes bytes, std::uint64_t pattern) const;

 private:
  /// Calls `command(processor)` now, or on the GPU's thread. The command must `resolve` addresses.
  template <class Command>
  void enqueue(Command command) const;
  template <class Byte>
  [[nodiscard]] Byte* resolve(Byte* address) const noexcept;
  void copy_on_gpu(std::byte* to, Bytes from) const;
  void copy_rows(const Region::Rows& to, const Region::Rows& from) const;

  Gpu* gpu_ = nullptr;
  Stream stream_;
  DeferredStream* deferred_ = nullptr;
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
