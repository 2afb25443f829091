#include "runtime/kernels/gpu_registry.hpp"

#include <antiphon/error.hpp>

#include <fmt/format.h>

#include <atomic>
#include <map>

namespace antiphon {
namespace {

#if ANTIPHON_WITH_CUDA
std::atomic<Gpu::MakeKernels> kernel_maker = make_cuda_kernels;
#else
std::atomic<Gpu::MakeKernels> kernel_maker = nullptr;
#endif

}  // namespace

void substitute_gpu_kernels(Gpu::MakeKernels make) noexcept { kernel_maker = make; }

int gpu_count() {
  if (kernel_maker == nullptr) {
    throw Error(ErrorCode::unsupported, "",
                "this build of Antiphon has no CUDA (ANTIPHON_WITH_CUDA is off)");
  }
  const cuda::Driver& driver = cuda::driver();
  int count = 0;
  driver.check(driver.device_count(&count), "cuDeviceGetCount");
  return count;
}

Gpu& gpu_at(Device device) {
  struct Opened {
    std::mutex mutex;
    std::map<int, std::unique_ptr<Gpu>> gpus;
  };
  // Never destroyed, because the destructor of a static object may still use a GPU.
  static auto& opened = *new Opened();
  const std::scoped_lock lock(opened.mutex);
  if (const auto found = opened.gpus.find(device.index); found != opened.gpus.end()) {
    return *found->second;
  }
  if (const int count = gpu_count(); device.index < 0 || device.index >= count) {
    throw Error(ErrorCode::invalid_argument, "",
                fmt::format("this process sees {} GPU{}", count, count == 1 ? "" : "s"));
  }
  return *opened.gpus.emplace(device.index, std::make_unique<Gpu>(device.index, kernel_maker))
              .first->second;
}

Gpu& checked_gpu_of(const char* operation, std::string_view label, const ConstBuffer& buffer) try {
  Gpu& gpu = gpu_at(buffer.device());
  if (buffer.count() > 0 && !gpu.can_access(buffer.data())) {
    throw Error(ErrorCode::invalid_argument, "",
                fmt::format("{} is not an address on that GPU", buffer.data()));
  }
  return gpu;
} catch (const Error& error) {
  throw Error(error.code(), operation,
              fmt::format("{} is declared to be on {}, but {}", label, device_text(buffer.device()),
                          error.reason()));
}

std::string device_text(Device device) {
  return device.type == DeviceType::cpu ? "host memory" : fmt::format("GPU {}", device.index);
}

}  // namespace antiphon
