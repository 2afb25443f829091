#include "runtime/kernels/cuda_driver.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/shared_library.hpp"

#include <fmt/format.h>

namespace antiphon::cuda {
namespace {

ErrorCode code_of(Result result) noexcept {
  switch (result) {
    case Result::out_of_memory: return ErrorCode::resource_exhausted;
    case Result::invalid_handle: return ErrorCode::invalid_argument;
    case Result::stub_library:
    case Result::insufficient_driver:
    case Result::no_device:
    case Result::no_kernel_image: return ErrorCode::unsupported;
    default: return ErrorCode::system;
  }
}

}  // namespace

Driver::Driver() {
  const auto library = SharedLibrary::loaded_or("the NVIDIA driver", "cuInit", "libcuda.so.1");
  library.bind(error_name_, "cuGetErrorName");
  library.bind(error_string_, "cuGetErrorString");
  library.bind(device_count, "cuDeviceGetCount");
  library.bind(device_at, "cuDeviceGet");
  library.bind(device_uuid, "cuDeviceGetUuid_v2");
  library.bind(retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(current_context, "cuCtxGetCurrent");
  library.bind(current_device, "cuCtxGetDevice");
  library.bind(push_context, "cuCtxPushCurrent_v2");
  library.bind(pop_context, "cuCtxPopCurrent_v2");
  library.bind(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library.bind(pointer_attributes, "cuPointerGetAttributes");
  library.bind(allocate, "cuMemAlloc_v2");
  library.bind(free, "cuMemFree_v2");
  library.bind(allocate_pinned, "cuMemHostAlloc");
  library.bind(create_pool, "cuMemPoolCreate");
  library.bind(set_pool_attribute, "cuMemPoolSetAttribute");
  library.bind(allocate_async, "cuMemAllocFromPoolAsync");
  library.bind(free_async, "cuMemFreeAsync");
  library.bind(copy_async, "cuMemcpyAsync");
  library.bind(get_ipc_handle, "cuIpcGetMemHandle");
  library.bind(open_ipc_handle, "cuIpcOpenMemHandle_v2");
  library.bind(close_ipc_handle, "cuIpcCloseMemHandle");
  library.bind(create_stream, "cuStreamCreateWithPriority");
  library.bind(query_stream, "cuStreamQuery");
  library.bind(capture_status, "cuStreamIsCapturing");
  library.bind(write_value, "cuStreamWriteValue32_v2");
  library.bind(wait_value, "cuStreamWaitValue32_v2");
  library.bind(create_event, "cuEventCreate");
  library.bind(record_event, "cuEventRecord");
  library.bind(wait_event, "cuStreamWaitEvent");
  library.bind(destroy_event, "cuEventDestroy_v2");

  Result (*initialise)(unsigned) = nullptr;
  library.bind(initialise, "cuInit");
  check(initialise(0), "cuInit");
}

void Driver::throw_error(Result result, const char* call) const {
  const auto text_from = [result](auto* function) {
    const char* text = nullptr;
    return function(result, &text) == Result::success
               ? text
               : fmt::format("error {}", static_cast<int>(result));
  };
  throw Error(code_of(result), "",
              fmt::format("CUDA's {} failed: {} ({})", call, text_from(error_string_),
                          text_from(error_name_)));
}

const Driver& driver() {
  static const Driver only;
  return only;
}

}  // namespace antiphon::cuda
