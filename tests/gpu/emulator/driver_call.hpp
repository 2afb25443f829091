#pragma once

#include "runtime/kernels/cuda_driver.hpp"
#include "tests/gpu/emulator/capture.hpp"
#include "tests/gpu/emulator/device.hpp"

#include <type_traits>

// What the emulated functions of CUDA's driver have in common. The program exports those functions,
// so the library takes them for a driver that is already loaded.

namespace test::emulator {

using antiphon::cuda::Result;

/// Runs `body(device)` as the call `name` on the thread's current device.
template <class Body>
Result device_call(const char* name, Body body) {
  if (EmulatedDevice::current().empty()) {
    return Result::invalid_context;
  }
  EmulatedDevice& device = *EmulatedDevice::current().back();
  device.begin_call(name);
  if (device.health == EmulatedDevice::Health::faulted) {
    return Result::illegal_address;
  }
  if constexpr (std::is_void_v<decltype(body(device))>) {
    body(device);
    return Result::success;
  } else {
    return body(device);
  }
}

/// The same for a call that a stream capture does not allow.
template <class Body>
Result unsafe_call(const char* name, Body body) {
  return Capture::allow_unsafe_call() ? device_call(name, body) : Result::capture_unsupported;
}

/// Runs `body(device, stream)`. The stream must be one of the current device's.
template <class Body>
Result stream_call(const char* name, void* handle, Body body) {
  return device_call(name, [&](EmulatedDevice& device) {
    return device.has_stream(handle) ? body(device, device.stream(handle)) : Result::invalid_handle;
  });
}

}  // namespace test::emulator
