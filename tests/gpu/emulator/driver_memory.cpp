// The emulated driver's functions for memory.

#include "tests/gpu/emulator/driver_call.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>

namespace test::emulator {
namespace {

using antiphon::cuda::IpcHandle;
using antiphon::cuda::MemoryType;
using antiphon::cuda::PointerAttribute;

/// The contents of an IPC handle. The memory is a file of the exporting process.
struct SharedAllocation {
  int process;
  int descriptor;
  std::size_t bytes;
};

std::mutex mappings_mutex;

/// The sizes of the opened IPC handles, by address.
std::map<void*, std::size_t>& mappings() {
  static auto& all = *new std::map<void*, std::size_t>();
  return all;
}

Result allocate_on(EmulatedDevice& device, void** memory, std::size_t bytes) {
  if (device.health == EmulatedDevice::Health::out_of_memory) {
    return Result::out_of_memory;
  }
  *memory = device.allocate(bytes);
  return Result::success;
}

template <class T>
void store(void* place, T value) {
  std::memcpy(place, static_cast<const void*>(&value), sizeof value);
}

void write_attribute(PointerAttribute name, void* place, const void* address) {
  const EmulatedDevice* const owner = EmulatedDevice::owner_of(address);
  const bool is_managed = EmulatedDevice::is_managed(address);
  const MemoryType type = owner != nullptr || is_managed       ? MemoryType::device
                          : EmulatedDevice::is_pinned(address) ? MemoryType::host
                                                               : MemoryType::unknown;
  switch (name) {
    case PointerAttribute::memory_type: return store(place, type);
    case PointerAttribute::is_managed: return store(place, is_managed ? 1U : 0U);
    case PointerAttribute::device_index: return store(place, owner != nullptr ? owner->index() : 0);
    case PointerAttribute::device_pointer:
      return store(place, type != MemoryType::unknown ? address : nullptr);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

/// Not CUDA's. Returns the address at which `gpu` takes host memory for its own.
void* emulator_adopt_memory(const void* memory, int gpu) {
  return EmulatedDevice::at(gpu).adopt(memory);
}

Result cuPointerGetAttributes(unsigned count, PointerAttribute* names, void** values,
                              const void* address) {
  if (!EmulatedDevice::current().empty()) {
    EmulatedDevice::current().back()->begin_call(__func__);
  }
  for (const PointerAttribute name : std::span(names, count)) {
    write_attribute(name, *values++, address);
  }
  return Result::success;
}

Result cuMemAlloc_v2(void** memory, std::size_t bytes) {
  return unsafe_call(__func__,
                     [&](EmulatedDevice& device) { return allocate_on(device, memory, bytes); });
}

Result cuMemFree_v2(void* memory) {
  return unsafe_call(__func__, [&](EmulatedDevice& device) {
    device.synchronise();
    device.free(static_cast<std::byte*>(memory));
  });
}

Result cuMemHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return unsafe_call(__func__,
                     [&](EmulatedDevice&) { *memory = EmulatedDevice::allocate_pinned(bytes); });
}

Result cuMemAllocManaged(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return unsafe_call(__func__, [&](EmulatedDevice&) {
    *memory = EmulatedDevice::allocate_pinned(bytes, /*is_managed=*/true);
  });
}

Result cuMemPoolCreate(void** pool, const antiphon::cuda::PoolProperties* /*properties*/) {
  return unsafe_call(__func__, [&](EmulatedDevice& device) { *pool = &device; });
}

Result cuMemPoolSetAttribute(void* /*pool*/, antiphon::cuda::PoolAttribute /*name*/,
                             void* /*value*/) {
  return Result::success;
}

Result cuMemAllocFromPoolAsync(void** memory, std::size_t bytes, void* /*pool*/, void* handle) {
  return stream_call(__func__, handle, [&](EmulatedDevice& device, EmulatedStream& stream) {
    return stream.capture() || Capture::allow_unsafe_call() ? allocate_on(device, memory, bytes)
                                                            : Result::capture_unsupported;
  });
}

Result cuMemFreeAsync(void* memory, void* handle) {
  return stream_call(__func__, handle, [&](EmulatedDevice& device, EmulatedStream& stream) {
    auto* const address = static_cast<std::byte*>(memory);
    if (stream.capture()) {  // The memory lasts as long as the graph.
      const auto free = [&device](std::byte* own) { device.free(own); };
      stream.push([kept = std::shared_ptr<std::byte>(address, free)] {});
    } else {
      stream.push([&device, address] { device.free(address); });
    }
    return Result::success;
  });
}

Result cuMemcpyAsync(void* to, const void* from, std::size_t bytes, void* handle) {
  return stream_call(__func__, handle, [&](EmulatedDevice& device, EmulatedStream&) {
    device.copy(handle, to, from, bytes);
    return Result::success;
  });
}

// It replaces the pages of the allocation, which must not be in use yet, by those of a file.
Result cuIpcGetMemHandle(IpcHandle* handle, void* memory) {
  return unsafe_call(__func__, [&](EmulatedDevice& device) {
    const SharedAllocation shared{getpid(), memfd_create("emulated-gpu", MFD_CLOEXEC),
                                  device.keep_for_good(static_cast<std::byte*>(memory))};
    const bool is_shared = ftruncate(shared.descriptor, static_cast<off_t>(shared.bytes)) == 0 &&
                           mmap(device.resolve(memory), shared.bytes, PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_FIXED, shared.descriptor, 0) != MAP_FAILED;
    store(handle, shared);
    return is_shared ? Result::success : Result::invalid_value;
  });
}

Result cuIpcOpenMemHandle_v2(void** memory, IpcHandle handle, unsigned /*flags*/) {
  return unsafe_call(__func__, [&](EmulatedDevice& device) {
    SharedAllocation shared{};
    std::memcpy(&shared, &handle, sizeof shared);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
    if (shared.process == getpid() || std::getenv("ANTIPHON_TEST_REFUSE_IPC") != nullptr) {
      return Result::invalid_context;
    }
    const std::string path = fmt::format("/proc/{}/fd/{}", shared.process, shared.descriptor);
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    void* const mapped = mmap(nullptr, shared.bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    close(descriptor);
    *memory = device.adopt(mapped);
    const std::scoped_lock lock(mappings_mutex);
    mappings()[mapped] = shared.bytes;
    return mapped != MAP_FAILED ? Result::success : Result::invalid_handle;
  });
}

Result cuIpcCloseMemHandle(void* memory) {
  return unsafe_call(__func__, [&](EmulatedDevice& device) {
    std::byte* const mapped = device.resolve(memory);
    const std::scoped_lock lock(mappings_mutex);
    munmap(mapped, mappings().extract(mapped).mapped());
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace test::emulator
