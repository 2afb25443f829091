#include <antiphon/error.hpp>

#include "runtime/kernels/cuda/platform.hpp"
#include "runtime/kernels/gpu_registry.hpp"
#include "runtime/system/hash.hpp"
#include "runtime/system/shared_library.hpp"

#include <cuda.h>
#include <fmt/core.h>

#include <bit>
#include <limits>

namespace antiphon {

void check_cuda(cudaError_t result, const char* call) {
  if (result == cudaSuccess) {
    return;
  }
  cudaGetLastError();  // Clears the error, which the next launch would report.
  const ErrorCode code = result == cudaErrorMemoryAllocation        ? ErrorCode::resource_exhausted
                         : result == cudaErrorInvalidResourceHandle ? ErrorCode::invalid_argument
                         : result == cudaErrorNoDevice || result == cudaErrorInsufficientDriver ||
                                 result == cudaErrorStubLibrary ||
                                 result == cudaErrorNoKernelImageForDevice
                             ? ErrorCode::unsupported
                             : ErrorCode::system;
  throw Error(code, "",
              fmt::format("CUDA's {} failed: {} ({})", call, cudaGetErrorString(result),
                          cudaGetErrorName(result)));
}

namespace {

/// The driver API's functions for contexts. The runtime API cannot restore a thread that had no
/// current device: setting device 0 would create a context on that device.
struct ContextApi {
  ContextApi() {
    const SharedLibrary driver("the NVIDIA driver", "libcuda.so.1");
    driver.bind(device_at, "cuDeviceGet");
    driver.bind(retain_primary, "cuDevicePrimaryCtxRetain");
    driver.bind(push, "cuCtxPushCurrent_v2");
    driver.bind(pop, "cuCtxPopCurrent_v2");
  }

  /// The driver API and the runtime API have the same error numbers.
  static void check(CUresult result, const char* call) {
    check_cuda(static_cast<cudaError_t>(result), call);
  }

  decltype(&cuDeviceGet) device_at = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary = nullptr;
  decltype(&cuCtxPushCurrent_v2) push = nullptr;
  decltype(&cuCtxPopCurrent_v2) pop = nullptr;
};

cudaPointerAttributes attributes_of(const void* address) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "cudaPointerGetAttributes");
  return attributes;
}

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const ContextApi& context_api, int index) : Gpu(index), context_api_(context_api) {
    CUdevice handle = 0;
    ContextApi::check(context_api.device_at(&handle, index), "cuDeviceGet");
    ContextApi::check(context_api.retain_primary(&context_, handle), "cuDevicePrimaryCtxRetain");
    const Current current(*this);
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
    const auto uuid = std::bit_cast<std::array<std::uint64_t, 2>>(properties.uuid);
    identity_ = hash_combine(uuid[0], uuid[1]);
    make_scratch_pool(index);
    kernels_ = make_cuda_kernels(*this);
  }

  std::uint64_t identity() const noexcept override { return identity_; }
  const GpuKernels& kernels() const noexcept override { return *kernels_; }

  bool can_access(const void* address) override {
    const Current current(*this);
    const cudaPointerAttributes attributes = attributes_of(address);
    return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == address &&
           (attributes.type != cudaMemoryTypeDevice || attributes.device == device().index);
  }

  std::byte* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    call("cudaMalloc", [&] { return cudaMalloc(&memory, bytes); });
    return static_cast<std::byte*>(memory);
  }

  void free(std::byte* memory) noexcept override {
    call_ignoring_errors([&] { return cudaFree(memory); });
  }

  std::byte* allocate_async(Stream stream, std::size_t bytes) override {
    void* memory = nullptr;
    call("cudaMallocFromPoolAsync",
         [&] { return cudaMallocFromPoolAsync(&memory, bytes, scratch_pool_, native(stream)); });
    return static_cast<std::byte*>(memory);
  }

  void free_async(Stream stream, std::byte* memory) noexcept override {
    call_ignoring_errors([&] { return cudaFreeAsync(memory, native(stream)); });
  }

  void copy(Stream stream, std::byte* to, Bytes from) override {
    const Current current(*this);
    const auto is_pinned = [](const void* address) {
      return attributes_of(address).type == cudaMemoryTypeHost;
    };
    if (is_pinned(to) && is_pinned(from.data())) {
      // cudaMemcpyAsync blocks when both sides are host memory.
      const auto row_at = [&](const std::byte* first) {
        return Region::Rows{const_cast<std::byte*>(first), from.size(), from.size(), 1};
      };
      kernels_->copy_rows(stream, row_at(to), row_at(from.data()));
      return;
    }
    check_cuda(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, native(stream)),
               "cudaMemcpyAsync");
  }

 private:
  void enter() override { ContextApi::check(context_api_.push(context_), "cuCtxPushCurrent"); }

  void leave() noexcept override {
    CUcontext popped = nullptr;
    context_api_.pop(&popped);
  }

  void* make_pinned(std::size_t bytes) override {
    void* memory = nullptr;
    call("cudaHostAlloc", [&] { return cudaHostAlloc(&memory, bytes, cudaHostAllocMapped); });
    return memory;
  }

  void* make_stream() override {
    // A peer is often waiting for this work, so it has priority over the program's work. CUDA
    // clamps the value to its highest priority.
    constexpr int priority = -100;
    cudaStream_t stream = nullptr;
    call("cudaStreamCreate",
         [&] { return cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority); });
    return stream;
  }

  void* make_event() override {
    cudaEvent_t event = nullptr;
    call("cudaEventCreate",
         [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); });
    return event;
  }

  void record(void* event, Stream stream) override {
    const Current current(*this);
    cudaStreamCaptureStatus status{};
    check_cuda(cudaStreamIsCapturing(native(stream), &status), "cudaStreamIsCapturing");
    if (status != cudaStreamCaptureStatusNone) {
      throw Error(ErrorCode::unsupported, "",
                  "the stream is being captured, and an operation cannot be part of a CUDA graph");
    }
    check_cuda(cudaEventRecord(static_cast<cudaEvent_t>(event), native(stream)), "cudaEventRecord");
  }

  bool is_complete(void* event) override {
    const Current current(*this);
    const cudaError_t result = cudaEventQuery(static_cast<cudaEvent_t>(event));
    if (result == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    check_cuda(result, "cudaEventQuery");
    return true;
  }

  void stream_wait_event(Stream stream, void* event) override {
    call("cudaStreamWaitEvent",
         [&] { return cudaStreamWaitEvent(native(stream), static_cast<cudaEvent_t>(event), 0); });
  }

  /// Creates a private memory pool, so that the options of the program's pool stay unchanged.
  void make_scratch_pool(int index) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = index;
    check_cuda(cudaMemPoolCreate(&scratch_pool_, &properties), "cudaMemPoolCreate");
    std::uint64_t kept_bytes = 256 * mebibyte;  // The most that an idle pool keeps. Not tuned.
    check_cuda(cudaMemPoolSetAttribute(scratch_pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
               "cudaMemPoolSetAttribute");
    // To reuse memory, the pool could otherwise make a stream wait for another stream, which may be
    // waiting for a peer.
    int allowed = 0;
    check_cuda(
        cudaMemPoolSetAttribute(scratch_pool_, cudaMemPoolReuseAllowInternalDependencies, &allowed),
        "cudaMemPoolSetAttribute");
  }

  template <class Call>
  void call(const char* name, Call call) {
    const Current current(*this);
    check_cuda(call(), name);
  }

  /// Ignores errors. It is for freeing memory, which fails only after a device failure or at exit.
  template <class Call>
  void call_ignoring_errors(Call call) noexcept {
    if (context_api_.push(context_) == CUDA_SUCCESS) {
      call();
      cudaGetLastError();
      leave();
    }
  }

  const ContextApi& context_api_;
  CUcontext context_ = nullptr;
  std::uint64_t identity_ = 0;
  cudaMemPool_t scratch_pool_ = nullptr;
  std::unique_ptr<GpuKernels> kernels_;
};

class CudaDriver final : public GpuDriver {
 public:
  CudaDriver() { check_cuda(cudaGetDeviceCount(&count_), "cudaGetDeviceCount"); }

  int count() override { return count_; }

  std::unique_ptr<Gpu> open(int index) override {
    return std::make_unique<CudaGpu>(context_api_, index);
  }

  int index_of(const void* address) override {
    const auto attributes = address != nullptr ? attributes_of(address) : cudaPointerAttributes{};
    int index = attributes.device;
    if (attributes.type != cudaMemoryTypeDevice) {
      check_cuda(cudaGetDevice(&index), "cudaGetDevice");
    }
    return index;
  }

 private:
  ContextApi context_api_;
  int count_ = 0;
};

}  // namespace

GpuDriver& cuda_driver() {
  static auto& driver = *new CudaDriver();  // Never destroyed, like the GPUs.
  return driver;
}

}  // namespace antiphon
