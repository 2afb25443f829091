#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The part of CUDA's driver API that the library uses. It is declared here so that the code which
// calls it can be built, and tested on an emulator, without CUDA. A test compares it with cuda.h.
//
// A `CUstream`, a `CUevent`, a `CUmemoryPool` and a `CUdeviceptr` are all `void*` here.

namespace antiphon::cuda {

// NOLINTBEGIN(performance-enum-size): the sizes are CUDA's

/// The runtime API has the same numbers.
enum class Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  stub_library = 34,
  insufficient_driver = 35,
  no_device = 100,
  invalid_context = 201,
  no_kernel_image = 209,
  invalid_handle = 400,
  not_ready = 600,
  illegal_address = 700,
  capture_unsupported = 900,
  capture_invalidated = 901,
};
enum class PointerAttribute : int {
  memory_type = 2,
  device_pointer = 3,
  is_managed = 8,
  device_index = 9
};
enum class MemoryType : int { unknown, host, device };
enum class CaptureStatus : int { none, active, invalidated };
enum class CaptureMode : int { global, thread_local_only, relaxed };
enum class PoolAttribute : int { allow_internal_dependencies = 3, release_threshold = 4 };

// NOLINTEND(performance-enum-size)

inline constexpr unsigned host_alloc_portable_and_mapped = 3;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned ipc_lazy_enable_peer_access = 1;
/// `cudaStreamPerThread`
inline constexpr std::uintptr_t per_thread_stream = 2;

struct OpaqueContext;
using Context = OpaqueContext*;
using Uuid = std::array<std::uint64_t, 2>;

struct IpcHandle {
  std::array<std::byte, 64> bytes;
};

/// A pool of device memory.
struct PoolProperties {
  int allocation_type = 1;
  int handle_types = 0;
  int location_type = 1;
  int device_index = 0;
  std::array<std::uint64_t, 9> unused{};
};

/// The driver's functions.
class Driver {
 public:
  /// Uses the driver that the process has loaded, or else the system's. Throws
  /// `ErrorCode::unsupported` if there is none, or it is too old.
  Driver();

  /// Throws the `Error` for a `call` that has failed.
  void check(Result result, const char* call) const {
    if (result != Result::success) {
      throw_error(result, call);
    }
  }

  Result (*device_count)(int*) = nullptr;
  Result (*device_at)(int* device, int index) = nullptr;
  Result (*device_uuid)(Uuid*, int device) = nullptr;
  Result (*retain_primary_context)(Context*, int device) = nullptr;

  // These five use only the calling thread's state. All other functions can wait for the context's
  // lock, which another thread may hold until the whole device is idle.
  Result (*current_context)(Context*) = nullptr;
  Result (*current_device)(int*) = nullptr;
  Result (*push_context)(Context) = nullptr;
  Result (*pop_context)(Context*) = nullptr;
  Result (*exchange_capture_mode)(CaptureMode*) = nullptr;

  Result (*pointer_attributes)(unsigned count, PointerAttribute*, void** values,
                               const void*) = nullptr;
  Result (*allocate)(void**, std::size_t) = nullptr;
  Result (*free)(void*) = nullptr;
  Result (*allocate_pinned)(void**, std::size_t, unsigned flags) = nullptr;
  Result (*create_pool)(void**, const PoolProperties*) = nullptr;
  Result (*set_pool_attribute)(void* pool, PoolAttribute, void* value) = nullptr;
  Result (*allocate_async)(void**, std::size_t, void* pool, void* stream) = nullptr;
  Result (*free_async)(void*, void* stream) = nullptr;
  Result (*copy_async)(void* to, const void* from, std::size_t, void* stream) = nullptr;
  Result (*get_ipc_handle)(IpcHandle*, void* memory) = nullptr;
  Result (*open_ipc_handle)(void** memory, IpcHandle, unsigned flags) = nullptr;
  Result (*close_ipc_handle)(void* memory) = nullptr;

  Result (*create_stream)(void**, unsigned flags, int priority) = nullptr;
  Result (*query_stream)(void*) = nullptr;
  Result (*capture_status)(void* stream, CaptureStatus*) = nullptr;
  Result (*write_value)(void* stream, void* address, std::uint32_t, unsigned flags) = nullptr;
  Result (*wait_value)(void* stream, void* address, std::uint32_t, unsigned flags) = nullptr;

  Result (*create_event)(void**, unsigned flags) = nullptr;
  Result (*record_event)(void* event, void* stream) = nullptr;
  Result (*wait_event)(void* stream, void* event, unsigned flags) = nullptr;
  Result (*destroy_event)(void*) = nullptr;

 private:
  [[noreturn]] void throw_error(Result result, const char* call) const;

  Result (*error_name_)(Result, const char**) = nullptr;
  Result (*error_string_)(Result, const char**) = nullptr;
};

/// Loads the driver at the first call.
[[nodiscard]] const Driver& driver();

}  // namespace antiphon::cuda
