// The library declares CUDA's driver API by itself. This compiles only if cuda.h agrees.

#include "runtime/kernels/cuda_driver.hpp"

#include <cuda.h>

#include <cstddef>
#include <type_traits>

namespace test::cuda_abi {

using namespace antiphon::cuda;  // NOLINT(google-build-using-namespace)

template <class Own, class Theirs>
constexpr bool same(Own own, Theirs theirs) {
  return sizeof own == sizeof theirs && static_cast<int>(own) == static_cast<int>(theirs);
}

static_assert(same(Result::success, CUDA_SUCCESS) &&
              same(Result::invalid_value, CUDA_ERROR_INVALID_VALUE) &&
              same(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY) &&
              same(Result::stub_library, CUDA_ERROR_STUB_LIBRARY) &&
              same(Result::no_device, CUDA_ERROR_NO_DEVICE) &&
              same(Result::invalid_context, CUDA_ERROR_INVALID_CONTEXT) &&
              same(Result::no_kernel_image, CUDA_ERROR_NO_BINARY_FOR_GPU) &&
              same(Result::invalid_handle, CUDA_ERROR_INVALID_HANDLE) &&
              same(Result::not_ready, CUDA_ERROR_NOT_READY) &&
              same(Result::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS) &&
              same(Result::capture_unsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) &&
              same(Result::capture_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
static_assert(same(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) &&
              same(PointerAttribute::device_pointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER) &&
              same(PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED) &&
              same(PointerAttribute::device_index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL));
static_assert(same(MemoryType::host, CU_MEMORYTYPE_HOST) &&
              same(MemoryType::device, CU_MEMORYTYPE_DEVICE));
static_assert(same(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE) &&
              same(CaptureStatus::active, CU_STREAM_CAPTURE_STATUS_ACTIVE) &&
              same(CaptureMode::global, CU_STREAM_CAPTURE_MODE_GLOBAL) &&
              same(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(same(PoolAttribute::allow_internal_dependencies,
                   CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES) &&
              same(PoolAttribute::release_threshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
static_assert(host_alloc_portable_and_mapped ==
                  (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP) &&
              same(stream_non_blocking, CU_STREAM_NON_BLOCKING) &&
              same(event_disable_timing, CU_EVENT_DISABLE_TIMING) &&
              same(ipc_lazy_enable_peer_access, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) &&
              same(0, CU_STREAM_WAIT_VALUE_GEQ) && same(0, CU_STREAM_WRITE_VALUE_DEFAULT));
static_assert(sizeof(Uuid) == sizeof(CUuuid) && sizeof(IpcHandle) == sizeof(CUipcMemHandle));
static_assert(sizeof(PoolProperties) == sizeof(CUmemPoolProps) &&
              offsetof(PoolProperties, device_index) == offsetof(CUmemPoolProps, location.id) &&
              same(PoolProperties().allocation_type, CU_MEM_ALLOCATION_TYPE_PINNED) &&
              same(PoolProperties().location_type, CU_MEM_LOCATION_TYPE_DEVICE));

/// Whether the two functions pass each argument in the same way.
template <class... Own, class... Theirs>
constexpr bool same(Result (*Driver::* /*own*/)(Own...), CUresult (* /*theirs*/)(Theirs...)) {
  return ((sizeof(Own) == sizeof(Theirs) && std::is_class_v<Own> == std::is_class_v<Theirs>) &&
          ...);
}

static_assert(
    same(&Driver::device_count, cuDeviceGetCount) && same(&Driver::device_at, cuDeviceGet) &&
    same(&Driver::device_uuid, cuDeviceGetUuid_v2) &&
    same(&Driver::retain_primary_context, cuDevicePrimaryCtxRetain) &&
    same(&Driver::current_context, cuCtxGetCurrent) &&
    same(&Driver::current_device, cuCtxGetDevice) &&
    same(&Driver::push_context, cuCtxPushCurrent_v2) &&
    same(&Driver::pop_context, cuCtxPopCurrent_v2) &&
    same(&Driver::exchange_capture_mode, cuThreadExchangeStreamCaptureMode) &&
    same(&Driver::pointer_attributes, cuPointerGetAttributes) &&
    same(&Driver::allocate, cuMemAlloc_v2) && same(&Driver::free, cuMemFree_v2) &&
    same(&Driver::allocate_pinned, cuMemHostAlloc) && same(&Driver::create_pool, cuMemPoolCreate) &&
    same(&Driver::set_pool_attribute, cuMemPoolSetAttribute) &&
    same(&Driver::allocate_async, cuMemAllocFromPoolAsync) &&
    same(&Driver::free_async, cuMemFreeAsync) && same(&Driver::copy_async, cuMemcpyAsync) &&
    same(&Driver::get_ipc_handle, cuIpcGetMemHandle) &&
    same(&Driver::open_ipc_handle, cuIpcOpenMemHandle_v2) &&
    same(&Driver::close_ipc_handle, cuIpcCloseMemHandle) &&
    same(&Driver::create_stream, cuStreamCreateWithPriority) &&
    same(&Driver::query_stream, cuStreamQuery) &&
    same(&Driver::capture_status, cuStreamIsCapturing) &&
    same(&Driver::write_value, cuStreamWriteValue32_v2) &&
    same(&Driver::wait_value, cuStreamWaitValue32_v2) &&
    same(&Driver::create_event, cuEventCreate) && same(&Driver::record_event, cuEventRecord) &&
    same(&Driver::wait_event, cuStreamWaitEvent) &&
    same(&Driver::destroy_event, cuEventDestroy_v2));

}  // namespace test::cuda_abi
