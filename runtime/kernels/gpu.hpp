// The library's interface to a GPU.
//
// Almost any call of CUDA can block for as long as a kernel runs. So the loop may call only the
// functions that say so, and gives other work to a `DeferredStream`.
#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/cuda_driver.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace antiphon {

class Gpu;
class GpuKernels;
class GpuThread;
class IpcPool;
class MarkerTable;

/// A position in a stream. It serves as a CUDA event does, but the stream shows its arrival by
/// writing a number to host memory. So the host can track the stream's progress without calling
/// CUDA.
class ANTIPHON_API Marker {
 public:
  /// Whether the work before the marker is done. Throws if the device has failed. The loop may call
  /// it.
  [[nodiscard]] bool is_reached() const;
  /// Blocks until the marker is reached.
  void wait() const;
  /// Makes the work that is later enqueued on `stream` wait for the marker.
  void make_stream_wait(Stream stream) const;

 private:
  friend Gpu;
  Marker(Gpu& gpu, std::atomic<std::uint32_t>& word, std::uint32_t value) noexcept
      : gpu_(&gpu), word_(&word), value_(value) {}

  Gpu* gpu_;
  std::atomic<std::uint32_t>* word_;
  std::uint32_t value_;
};

/// One device. It is thread-safe, and lives as long as the process. Failures are thrown as
/// `Error`s, and no call changes the thread's current device.
class ANTIPHON_API Gpu {
 public:
  /// Makes a GPU the thread's current device while this guard lives. It never blocks.
  class Current {
   public:
    explicit Current(Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Gpu* outer_;
    bool has_pushed_ = false;
  };

  /// While this guard lives, the thread may allocate and query. Without it, such a call invalidates
  /// a CUDA graph that any thread is capturing.
  class RelaxedCaptureMode {
   public:
    RelaxedCaptureMode();
    RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
    RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
    ~RelaxedCaptureMode();

   private:
    cuda::CaptureMode other_mode_ = cuda::CaptureMode::relaxed;
  };

  using MakeKernels = std::unique_ptr<GpuKernels> (*)(Gpu&);

  Gpu(int index, MakeKernels make_kernels);
  ~Gpu();

  // The loop may call these.

  [[nodiscard]] Device device() const noexcept { return {DeviceType::cuda, index_}; }
  /// Identifies the physical device. It is equal in all processes, whatever the device's index is
  /// there.
  [[nodiscard]] std::uint64_t identity() const noexcept { return identity_; }
  /// A stream that never waits for another stream, so that all operations can share it.
  [[nodiscard]] Stream staging_stream() const noexcept { return staging_stream_; }
  [[nodiscard]] GpuThread& thread() const noexcept { return *thread_; }
  [[nodiscard]] IpcPool& ipc_pool() const noexcept { return *ipc_pool_; }

  // Memory.

  /// Whether this GPU's kernels can access the memory at `address`. It asks CUDA only about an
  /// address that it has not seen lately.
  [[nodiscard]] bool can_access(const void* address);
  /// `free` waits for all work on the device.
  [[nodiscard]] std::byte* allocate(std::size_t bytes);
  void free(std::byte* memory) noexcept;
  /// Stream-ordered allocation: the memory is valid for the work that is enqueued on `stream`
  /// between the two calls.
  [[nodiscard]] std::byte* allocate_async(Stream stream, std::size_t bytes);
  void free_async(Stream stream, std::byte* memory) noexcept;

  // Streams.

  [[nodiscard]] const GpuKernels& kernels() const noexcept { return *kernels_; }
  /// Enqueues a copy. Each side is memory of this device, or `Pinned`.
  void copy(Stream stream, std::byte* to, Bytes from);
  /// Whether the work of `stream` is being captured in a CUDA graph.
  [[nodiscard]] bool is_capturing(Stream stream);
  /// Throws `ErrorCode::unsupported` if `stream` is being captured.
  void throw_if_capturing(Stream stream);
  /// Marks the end of the work that `stream` has now. The stream must not be capturing.
  [[nodiscard]] Marker mark(Stream stream);
  /// Blocks until the work queued on `stream` is done.
  void synchronize(Stream stream);
  /// Makes `waiting` wait for the work queued on `stream`. It can be captured.
  void order_after(Stream waiting, Stream stream);

  /// Whether a rank of this process launches NCCL's kernels on this GPU.
  std::atomic<bool> is_used_by_nccl = false;

 private:
  friend Marker;
  friend class Pinned;
  friend class SideStream;

  /// Unused handles. Handles are slow to create, and destroying some kinds waits for the device, so
  /// the pool keeps as many as were ever in use at once.
  class Pool {
   public:
    struct Release {
      void operator()(void* handle) const noexcept;
      Pool* pool;
    };
    using Handle = std::unique_ptr<void, Release>;

    /// Null if the pool is empty.
    [[nodiscard]] Handle take() noexcept;

   private:
    std::mutex mutex_;
    std::vector<void*> unused_;
  };

  [[nodiscard]] void* make_pinned(std::size_t bytes);
  [[nodiscard]] void* make_stream();
  void make_scratch_pool();
  /// A device that has failed writes no more markers. This finds out, on the GPU's thread.
  void check_for_failure() noexcept;

  const cuda::Driver& driver_;
  int index_;
  cuda::Context context_ = nullptr;
  std::uint64_t identity_ = 0;
  void* scratch_pool_ = nullptr;
  Stream staging_stream_;
  std::array<std::atomic<const void*>, 1024> accessible_{};  ///< A hash table of addresses.
  Pool streams_;
  std::array<Pool, 64> pinned_;  ///< Indexed by the logarithm of the size.
  std::unique_ptr<MarkerTable> markers_;
  std::atomic<cuda::Result> failure_ = cuda::Result::success;
  std::unique_ptr<GpuKernels> kernels_;
  std::unique_ptr<IpcPool> ipc_pool_;
  std::unique_ptr<GpuThread> thread_;
};

/// Page-locked host memory, which a GPU can access directly.
class ANTIPHON_API Pinned {
 public:
  Pinned(Gpu& gpu, std::size_t bytes);
  /// Memory that an earlier `Pinned` of about this size has left, if there is any. The loop may
  /// call it.
  [[nodiscard]] static std::optional<Pinned> reuse(Gpu& gpu, std::size_t bytes) noexcept;

  [[nodiscard]] MutableBytes bytes() const noexcept {
    return {static_cast<std::byte*>(handle_.get()), bytes_};
  }

 private:
  Pinned(Gpu::Pool::Handle handle, std::size_t bytes) noexcept
      : handle_(std::move(handle)), bytes_(bytes) {}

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

/// A pooled non-blocking stream: it waits for another stream only when it is told to.
class ANTIPHON_API SideStream {
 public:
  explicit SideStream(Gpu& gpu);

  operator Stream() const noexcept { return {handle_.get()}; }

 private:
  Gpu::Pool::Handle handle_;
};

/// The index of the device that owns `address`. For managed or host memory, the thread's current
/// device.
[[nodiscard]] int device_index_of(const void* address);

inline bool is_on_gpu(const ConstBuffer& buffer) noexcept {
  return buffer.device().type != DeviceType::cpu;
}

}  // namespace antiphon
