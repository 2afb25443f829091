// The emulated driver's functions for devices and contexts.

#include "runtime/kernels/gpu_registry.hpp"
#include "tests/gpu/emulator/driver_call.hpp"
#include "tests/gpu/emulator/kernels.hpp"

#include <utility>

namespace test::emulator {
namespace {

using antiphon::cuda::Context;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a failure should end the test
[[maybe_unused]] const bool has_substituted_kernels = [] {
  antiphon::substitute_gpu_kernels(make_kernels);
  return true;
}();

Context context_of(EmulatedDevice* device) { return reinterpret_cast<Context>(device); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

Result cuInit(unsigned /*flags*/) { return Result::success; }

Result cuGetErrorName(Result result, const char** name) {
  *name = result == Result::out_of_memory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR";
  return Result::success;
}

Result cuGetErrorString(Result result, const char** text) {
  *text = result == Result::out_of_memory     ? "the emulated GPU is out of memory"
          : result == Result::illegal_address ? "the emulated GPU has failed"
                                              : "the emulated GPU has refused the call";
  return Result::success;
}

Result cuDeviceGetCount(int* count) {
  *count = EmulatedDevice::count();
  return Result::success;
}

Result cuDeviceGet(int* device, int index) {
  *device = index;
  return Result::success;
}

Result cuDeviceGetUuid_v2(antiphon::cuda::Uuid* uuid, int device) {
  *uuid = {1, static_cast<std::uint64_t>(device)};
  return Result::success;
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  *context = context_of(&EmulatedDevice::at(device));
  return Result::success;
}

Result cuCtxGetCurrent(Context* context) {
  const auto& stack = EmulatedDevice::current();
  *context = stack.empty() ? nullptr : context_of(stack.back());
  return Result::success;
}

Result cuCtxGetDevice(int* device) {
  if (EmulatedDevice::current().empty()) {
    return Result::invalid_context;
  }
  *device = EmulatedDevice::current().back()->index();
  return Result::success;
}

Result cuCtxSetCurrent(Context context) {
  EmulatedDevice::current() = {reinterpret_cast<EmulatedDevice*>(context)};
  return Result::success;
}

Result cuCtxPushCurrent_v2(Context context) {
  EmulatedDevice::current().push_back(reinterpret_cast<EmulatedDevice*>(context));
  return Result::success;
}

Result cuCtxPopCurrent_v2(Context* context) {
  cuCtxGetCurrent(context);
  EmulatedDevice::current().pop_back();
  return Result::success;
}

Result cuThreadExchangeStreamCaptureMode(antiphon::cuda::CaptureMode* mode) {
  std::swap(*mode, Capture::thread_mode());
  return Result::success;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace test::emulator
