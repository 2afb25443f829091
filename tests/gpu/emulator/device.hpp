#pragma once

#include "tests/gpu/emulator/stream.hpp"

#include <cstddef>
#include <list>
#include <map>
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
  enum class Health : std::uint8_t { good, out_of_memory, broken };

  explicit EmulatedDevice(int index) : index_(index) {}

  [[nodiscard]] static int count();
  [[nodiscard]] static EmulatedDevice& at(int index);
  /// The device that owns `address`, or null for host memory.
  [[nodiscard]] static EmulatedDevice* owner_of(const void* address);
  /// The devices that this thread has made current, the latest last.
  [[nodiscard]] static std::vector<EmulatedDevice*>& current();
  /// Host memory that every device can use, and that is never freed.
  [[nodiscard]] static std::byte* allocate_pinned(std::size_t bytes);

  [[nodiscard]] int index() const noexcept { return index_; }

  /// Returns the tagged address that makes host memory count as this device's memory.
  [[nodiscard]] std::byte* adopt(const void* memory) const noexcept;
  [[nodiscard]] bool can_access(const void* address) const;
  /// The host address at which kernels access `address`. It is a violation if this device cannot
  /// reach that memory.
  [[nodiscard]] std::byte* resolve(const void* address) const;
  /// The memory is filled with garbage.
  [[nodiscard]] std::byte* allocate(std::size_t bytes);
  void free(std::byte* address);
  [[nodiscard]] std::size_t allocations();

  [[nodiscard]] EmulatedStream& make_stream();
  [[nodiscard]] bool has_stream(const void* handle);
  /// A null `handle` means the default stream.
  [[nodiscard]] EmulatedStream& stream(void* handle);
  void copy(void* handle, void* to, const void* from, std::size_t bytes);
  /// Waits for all that has been queued on any stream.
  void synchronise();

  std::atomic<Health> health = Health::good;

 private:
  int index_;
  std::mutex mutex_;
  std::map<std::byte*, std::size_t> sizes_;
  std::list<EmulatedStream> streams_;
  EmulatedStream* default_stream_ = nullptr;
};

}  // namespace test::emulator
