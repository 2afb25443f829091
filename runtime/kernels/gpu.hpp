// All that the library asks of a GPU. CUDA stands behind it, or in the tests an emulation.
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

/// One device, for any thread. It lasts as long as the process. Its failures are thrown as
/// `Error`s, and no call changes the thread's current device.
class ANTIPHON_API Gpu {
 public:
  /// Makes it the thread's current device for a while.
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
  /// Equal in all processes that use this very device, whatever its index is there.
  [[nodiscard]] virtual std::uint64_t identity() const noexcept = 0;
  /// Whether its kernels can use the memory at `address`.
  [[nodiscard]] virtual bool can_reach(const void* address) = 0;
  [[nodiscard]] virtual const GpuKernels& kernels() const noexcept = 0;

  /// To free it waits for all the device's work, so never while the loop is held.
  [[nodiscard]] virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual void free(std::byte* memory) noexcept = 0;
  /// Memory for the work that is queued on `stream` between the two calls. Neither waits.
  [[nodiscard]] virtual std::byte* allocate_in(Stream stream, std::size_t bytes) = 0;
  virtual void free_in(Stream stream, std::byte* memory) noexcept = 0;

  /// Queues a copy. Each side is the device's memory, or `Pinned`.
  virtual void copy(Stream stream, std::byte* to, Bytes from) = 0;

  /// A stream whose work never waits for another, so that all operations can share it.
  [[nodiscard]] Stream staging_stream();

  /// Whether a rank of this process launches NCCL's kernels on it.
  std::atomic<bool> is_claimed = false;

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
  [[nodiscard]] virtual bool has_happened(void* event) = 0;
  virtual void wait_in(Stream stream, void* event) = 0;

  /// Handles that are not in use. They are slow to make, and to destroy some would wait for the
  /// device, so it keeps as many as were ever in use at once.
  class Pool {
   public:
    struct GiveBack {
      void operator()(void* handle) const noexcept;
      Pool* pool;
    };
    using Handle = std::unique_ptr<void, GiveBack>;

    template <class Make>
    Handle take(Make make);

   private:
    std::mutex mutex_;
    std::vector<void*> spare_;
  };

  int index_;
  std::mutex mutex_;
  void* staging_stream_ = nullptr;
  Pool events_;
  Pool streams_;
  std::array<Pool, 64> pinned_;  ///< By the logarithm of the size.
};

/// A point in a stream's work. It is recorded as it is made, since to wait for one that has not
/// been recorded does nothing.
class ANTIPHON_API Event {
 public:
  Event(Gpu& gpu, Stream stream);

  /// Whether the work before it is done. Throws if the device has failed.
  [[nodiscard]] bool has_happened() const { return gpu_->has_happened(handle_.get()); }
  /// Has the later work of `stream` wait for it.
  void precede(Stream stream) const { gpu_->wait_in(stream, handle_.get()); }
  /// Blocks, so never while the loop is held.
  void wait() const;

 private:
  Gpu* gpu_;
  Gpu::Pool::Handle handle_;
};

/// Blocks until `stream` has done its work, or the device has failed and will do no more.
void wait_for_work(Gpu& gpu, Stream stream) noexcept;

/// Host memory that a GPU reads and writes by itself.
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

/// Device memory for the work that is queued on a stream while this lives.
class Scratch {
 public:
  Scratch(Gpu& gpu, Stream stream, std::size_t bytes)
      : memory_(gpu.allocate_in(stream, bytes), {&gpu, stream}) {}

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }

 private:
  struct Free {
    void operator()(std::byte* memory) const noexcept { gpu->free_in(stream, memory); }
    Gpu* gpu;
    Stream stream;
  };

  std::unique_ptr<std::byte, Free> memory_;
};

/// A stream of the library's own, which waits for no other unless it is told to.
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
  /// The device whose memory is at `address`. For any other, the thread's current one.
  [[nodiscard]] virtual int index_of(const void* address) = 0;
};

inline bool is_on_gpu(const ConstBuffer& buffer) noexcept {
  return buffer.device().type != DeviceType::cpu;
}

}  // namespace antiphon
