#pragma once

#include "tests/gpu/emulator/stream.hpp"

#include <cstddef>
#include <list>
#include <map>
#include <string>
#include <vector>

namespace test::emulator {

/// An emulated GPU, as a program sees it. A process has ANTIPHON_TEST_GPUS devices, by default 8,
/// which are never destroyed.
///
/// Device memory is host memory under a tagged address, whose high bits give the device. No
/// processor maps such an address, so the host faults when it touches device memory, and the
/// sanitizers still know the bounds.
class EmulatedDevice {
 public:
  enum class Health : std::uint8_t {
    good,
    out_of_memory,
    faulted,  ///< As after an illegal address: all calls fail, and no more work is done.
  };

  /// Blocks the device's calls on all threads, as a thread that loads a kernel does for as long as
  /// other kernels run.
  class ContextLock {
   public:
    explicit ContextLock(EmulatedDevice& device) : device_(device) { ++device.locks_; }
    ContextLock(const ContextLock&) = delete;
    ContextLock& operator=(const ContextLock&) = delete;
    ~ContextLock() {
      --device_.locks_;
      device_.locks_.notify_all();
    }

   private:
    EmulatedDevice& device_;
  };

  explicit EmulatedDevice(int index) : index_(index) {}

  [[nodiscard]] static int count();
  [[nodiscard]] static EmulatedDevice& at(int index);
  /// The device that owns `address`, or null for host memory.
  [[nodiscard]] static EmulatedDevice* owner_of(const void* address);
  /// The devices that this thread has made current, the latest last.
  [[nodiscard]] static std::vector<EmulatedDevice*>& current();
  /// Host memory that every device can use, and that is never freed.
  [[nodiscard]] static std::byte* allocate_pinned(std::size_t bytes, bool is_managed = false);
  [[nodiscard]] static bool is_pinned(const void* address);
  [[nodiscard]] static bool is_managed(const void* address);

  [[nodiscard]] int index() const noexcept { return index_; }

  /// Records a call, and waits for the context's lock. It is a violation on a rank's loop thread.
  void begin_call(const char* name);
  void wait_for_context() const;
  /// The names of the calls since the last `take_calls`. Only the first thousand are kept.
  [[nodiscard]] std::vector<std::string> take_calls();

  /// Returns the tagged address that makes host memory count as this device's memory.
  [[nodiscard]] std::byte* adopt(const void* memory) const noexcept;
  [[nodiscard]] bool can_access(const void* address) const;
  /// The host address at which kernels access `address`. It is a violation if this device cannot
  /// reach that memory.
  [[nodiscard]] std::byte* resolve(const void* address) const;
  /// The memory is filled with garbage.
  [[nodiscard]] std::byte* allocate(std::size_t bytes);
  void free(std::byte* address);
  /// Stops counting an allocation that will never be freed, and returns its size.
  [[nodiscard]] std::size_t keep_for_good(std::byte* address);
  [[nodiscard]] std::size_t allocations();

  [[nodiscard]] EmulatedStream& make_stream();
  [[nodiscard]] bool has_stream(const void* handle);
  /// Null, and CUDA's other two special handles, mean the default stream.
  [[nodiscard]] EmulatedStream& stream(void* handle);
  void copy(void* handle, void* to, const void* from, std::size_t bytes);
  /// Waits for all that has been queued on any stream.
  void synchronise();

  std::atomic<Health> health = Health::good;

 private:
  int index_;
  std::atomic<int> locks_ = 0;
  std::mutex mutex_;
  std::vector<const char*> calls_;
  std::vector<std::byte*> kept_;
  std::map<std::byte*, std::size_t> sizes_;
  std::list<EmulatedStream> streams_;
  EmulatedStream* default_stream_ = nullptr;
};

}  // namespace test::emulator
