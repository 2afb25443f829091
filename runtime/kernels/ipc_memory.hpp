// Device memory that processes on one GPU share by CUDA IPC. The loop may call everything here.
#pragma once

#include "runtime/kernels/gpu.hpp"

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace antiphon {

/// What another process needs to map an `IpcPool`.
struct IpcExport {
  std::uint64_t gpu = 0;      ///< `Gpu::identity`
  std::uint64_t process = 0;  ///< A random number. A process cannot open its own handle.
  std::uint64_t address = 0;  ///< In that process.
  cuda::IpcHandle handle{};
};

/// A GPU's slots for outgoing chunks. Thread-safe. The memory is never freed.
class IpcPool {
 public:
  static constexpr std::size_t slot_bytes = 128 * kibibyte;
  static constexpr std::size_t slot_count = 128;

  struct ReleaseSlot {
    void operator()(std::byte* slot) const noexcept;
    IpcPool* pool;
  };
  using Slot = std::unique_ptr<std::byte, ReleaseSlot>;

  explicit IpcPool(Gpu& gpu) noexcept : gpu_(gpu) {}

  /// The first call has the GPU's thread allocate the memory. The result is null until that is
  /// done, and for good if it fails.
  [[nodiscard]] const IpcExport* exported();
  /// Null if no slot is free.
  [[nodiscard]] Slot take() noexcept;

 private:
  void allocate();

  Gpu& gpu_;
  std::atomic<bool> is_requested_ = false;
  std::atomic<bool> is_ready_ = false;
  IpcExport export_;
  std::mutex mutex_;
  std::vector<std::byte*> free_slots_;
};

/// Another rank's `IpcPool`, in this process's address space.
class IpcMapping {
 public:
  /// Has the GPU's thread open the pool. That thread also closes it, after the last use.
  IpcMapping(Gpu& gpu, const IpcExport& pool);
  IpcMapping(const IpcMapping&) = delete;
  IpcMapping& operator=(const IpcMapping&) = delete;
  ~IpcMapping();

  /// Null until the pool is open, and for good if CUDA refuses, as it does between some containers.
  [[nodiscard]] const std::byte* data() const noexcept;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace antiphon
