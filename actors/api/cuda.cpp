#include <antiphon/cuda.hpp>
#include <antiphon/detail/binding.hpp>
#include <antiphon/promise.hpp>

#include "actors/operations/gpu_call.hpp"
#include "runtime/kernels/gpu_registry.hpp"

#include <bit>

namespace antiphon {

int cuda_device_count() noexcept try { return gpu_count(); } catch (const std::exception&) {
  return 0;
}

Device detail::cuda_device_of(const void* address) noexcept try {
  return {DeviceType::cuda, gpu_count() > 0 ? device_index_of(address) : 0};
} catch (const std::exception&) {
  return {DeviceType::cuda, 0};
}

Future<void> detail::order_after(Stream stream, const std::shared_ptr<State>& awaited,
                                 std::function<void(const Error&)> on_late_failure) {
  if (std::bit_cast<std::uintptr_t>(stream.handle) == cuda::per_thread_stream) {
    return make_failed_future(Error(ErrorCode::invalid_argument, "order_after",
                                    "`stream` is cudaStreamPerThread, which the library's threads "
                                    "cannot use; pass a stream from cudaStreamCreate"));
  }
  GpuCall* const call = awaited->gpu_call();
  if (is_captured(*awaited)) {
    try {
      if (const Stream origin = call->captured_stream().value();
          origin != stream && call->gpu().is_capturing(origin)) {
        call->gpu().order_after(stream, origin);  // NOLINT(*-suspicious-call-argument)
      }
    } catch (const Error& error) {
      return make_failed_future(Error(error.code(), "order_after", error.reason()));
    }
  }
  const auto wait = std::make_shared<StreamWait>(awaited, stream, std::move(on_late_failure));
  if (!awaited->subscribe(wait)) {
    wait->notify();
  } else if (call != nullptr) {
    call->add(wait);
  }
  return Access::make<void>(wait);
}

bool detail::is_captured(State& operation) noexcept {
  const GpuCall* const call = operation.gpu_call();
  return call != nullptr && call->captured_stream();
}

void detail::order_stream_after(Device device, Stream waiting, Stream stream) {
  gpu_at(device).order_after(waiting, stream);
}

}  // namespace antiphon
