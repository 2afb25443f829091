#include "tests/gpu/device_api.hpp"

#include "tests/gpu/emulator/device.hpp"

#include <thread>

namespace test::device_api {
namespace {

using emulator::EmulatedDevice;

EmulatedDevice& device() { return *EmulatedDevice::current().at(0); }

}  // namespace

int gpu_count() { return EmulatedDevice::count(); }

void use_gpu(int index) { EmulatedDevice::current() = {&EmulatedDevice::at(index)}; }

CudaStream make_stream() { return reinterpret_cast<CudaStream>(&device().make_stream()); }

std::byte* allocate(std::size_t bytes) { return device().allocate(bytes); }

std::byte* allocate_pinned(std::size_t bytes) { return EmulatedDevice::allocate_pinned(bytes); }

void copy(CudaStream stream, std::byte* to, const std::byte* from, std::size_t bytes) {
  device().copy(stream, to, from, bytes);
}

void hold(CudaStream stream, const std::atomic<int>& flag) {
  device().stream(stream).push([&flag] {
    while (flag == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  });
}

void wait(CudaStream stream) { device().stream(stream).record().wait(); }

void* as_device_memory(const void* memory, int gpu) {
  return EmulatedDevice::at(gpu).adopt(memory);
}

}  // namespace test::device_api
