#include <antiphon/cuda.hpp>
#include <antiphon/promise.hpp>

#include "actors/operations/gpu_call.hpp"
#include "runtime/kernels/gpu_registry.hpp"

#include <bit>

namespace antiphon {
namespace {

/// `cudaStreamPerThread`
constexpr std::uintptr_t per_thread_stream = 2;

}  // namespace

int cuda_device_count() noexcept try {
  return gpu_driver().count();
} catch (const std::exception&) {
  return 0;
}

Device detail::cuda_device_of(const void* address) noexcept try {
  return {DeviceType::cuda, gpu_driver().index_of(address)};
} catch (const std::exception&) {
  return {DeviceType::cuda, 0};
}

Future<void> detail::order_after(Stream stream, const std::shared_ptr<State>& awaited) {
  if (std::bit_cast<std::uintptr_t>(stream.handle) == per_thread_stream) {
    return make_failed_future(
        Error(ErrorCode::invalid_argument, "order_after",
              "`stream` is cudaStreamPerThread, which no other thread can name"));
  }
  const auto wait = std::make_shared<StreamWait>(awaited, stream);
  if (!awaited->subscribe(wait)) {
    wait->notify();
  } else if (GpuCall* const call = awaited->gpu_call(); call != nullptr && call->add(wait)) {
    wait->settle(nullptr);
  }
  return Access::make<void>(wait);
}

}  // namespace antiphon
