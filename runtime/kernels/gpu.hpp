// The library's interface to a GPU. It is implemented on CUDA, and by an emulator in the tests.
#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include "runtime/kernels/bytes.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace antiphon {

class GpuKernels;

/// One device. It is thread-safe, and lives as long as the process. Failures are thrown as
/// `Error`s, and no call changes the thread's current device.
class ANTIPHON_API Gpu {
 public:
  /// Makes a GPU the thread's current device while this guard lives.
  class Current {
   public:
    explicit Current(Gpu& gpu) : gpu_(gpu) { gpu.enter(); }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() { gpu_.leave(); }

   private:
    Gpu& gpu_;
  };

  explicit Gpu(int index) noexcept : index_(index) {}
  virtual ~Gpu() = default;

  [[nodiscard]] Device device() const noexcept { return {DeviceType::cuda, index_}; }
  /// Identifies the physical device. It is equal in all processes, whatever the device's index is
  /// there.
  [[nodiscard]] virtual std::uint64_t identity() const noexcept = 0;
  /// Whether this GPU's kernels can access the memory at `address`.
  [[nodiscard]] virtual bool can_access(const void* address) = 0;
  [[nodiscard]] virtual const GpuKernels& kernels() const noexcept = 0;

  /// `free` waits for all work on the device, so it must not be called on the loop.
  [[nodiscard]] virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual void free(std::byte* memory) noexcept = 0;
  /// Stream-ordered allocation: the memory is valid for the work that is enqueued on `stream`
  /// between the two calls. Neither call waits.
  [[nodiscard]] virtual std::byte* allocate_async(Stream stream, std::size_t bytes) = 0;
  virtual void free_async(Stream stream, std::byte* memory) noexcept = 0;

  /// Enqueues a copy. Each side is memory of this device, or `Pinned`.
  virtual void copy(Stream stream, std::byte* to, Bytes from) = 0;

  /// A stream that never waits for another stream, so that all operations can share it.
  [[nodiscard]] Stream staging_stream();

  /// Whether a rank of this process launches NCCL's kernels on this GPU.
  std::atomic<bool> is_used_by_nccl = false;

 private:
  friend class Event;
  friend class Pinned;
  friend class SideStream;

  virtual void enter() = 0;
  virtual void leave() noexcept = 0;

  [[nodiscard]] virtual void* make_pinned(std::size_t bytes) = 0;
  [[nodiscard]] virtual void* make_stream() = 0;
  [[nodiscard]] virtual void* make_event() = 0;
  virtual void record(void* event, Stream stream) = 0;
  [[nodiscard]] virtual bool is_complete(void* event) = 0;
  virtual void stream_wait_event(Stream stream, void* event) = 0;

  /// Unused handles. Handles are slow to create, and destroying some kinds waits for the device, so
  /// the pool keeps as many as were ever in use at once.
  class Pool {
   public:
    struct Release {
      void operator()(void* handle) const noexcept;
      Pool* pool;
    };
    using Handle = std::unique_ptr<void, Release>;

    template <class Make>
    Handle take(Make make);

   private:
    std::mutex mutex_;
    std::vector<void*> unused_;
  };

  int index_;
  std::mutex mutex_;
  void* staging_stream_ = nullptr;
  Pool events_;
  Pool streams_;
  std::array<Pool, 64> pinned_;  ///< Indexed by the logarithm of the size.
};

/// A CUDA event. The constructor records it, because a wait for an unrecorded event does nothing.
class ANTIPHON_API Event {
 public:
  Event(Gpu& gpu, Stream stream);

  /// Whether the work before the event is complete. Throws if the device has failed.
  [[nodiscard]] bool is_complete() const { return gpu_->is_complete(handle_.get()); }
  /// Makes the work that is later enqueued on `stream` wait for the event.
  void make_stream_wait(Stream stream) const { gpu_->stream_wait_event(stream, handle_.get()); }
  /// Blocks until the event has completed, so it must not be called on the loop.
  void wait() const;

 private:
  Gpu* gpu_;
  Gpu::Pool::Handle handle_;
};

/// Blocks until the work on `stream` is complete, or the device has failed.
void wait_for_work(Gpu& gpu, Stream stream) noexcept;

/// Page-locked host memory, which a GPU can access directly.
class ANTIPHON_API Pinned {
 public:
  Pinned(Gpu& gpu, std::size_t bytes);

  [[nodiscard]] MutableBytes bytes() const noexcept {
    return {static_cast<std::byte*>(handle_.get()), bytes_};
  }

 private:
  Gpu::Pool::Handle handle_;
  std::size_t bytes_;
};

/// Device memory for the work that is enqueued on a stream while this object lives.
class Scratch {
 public:
  Scratch(Gpu& gpu, Stream stream, std::size_t bytes)
      : memory_(gpu.allocate_async(stream, bytes), {&gpu, stream}) {}

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }

 private:
  struct Free {
    void operator()(std::byte* memory) const noexcept { gpu->free_async(stream, memory); }
    Gpu* gpu;
    Stream stream;
  };

  std::unique_ptr<std::byte, Free> memory_;
};

/// A pooled non-blocking stream: it waits for another stream only through an `Event`.
class ANTIPHON_API SideStream {
 public:
  explicit SideStream(Gpu& gpu);

  operator Stream() const noexcept { return {handle_.get()}; }

 private:
  Gpu::Pool::Handle handle_;
};

/// Finds the GPUs of a machine.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  [[nodiscard]] virtual int count() = 0;
  [[nodiscard]] virtual std::unique_ptr<Gpu> open(int index) = 0;
  /// The device that owns `address`. For host memory, the thread's current device.
  [[nodiscard]] virtual int index_of(const void* address) = 0;
};

inline bool is_on_gpu(const ConstBuffer& buffer) noexcept {
  return buffer.device().type != DeviceType::cpu;
}

}  // namespace antiphon
