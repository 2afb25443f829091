#pragma once

#include <antiphon/cuda.hpp>

#include <atomic>
#include <cstddef>

// The calls that a program makes on a GPU without the library. A test is linked with either the
// CUDA or the emulated implementation. Memory and streams are never freed, since freeing would wait
// for the whole device.

namespace test::device_api {

using antiphon::CudaStream;

/// Where there is no GPU, the program says SKIPPED and ends before any test.
[[nodiscard]] int gpu_count();
/// Selects the GPU for this thread's calls of the functions below.
void use_gpu(int index);

[[nodiscard]] CudaStream make_stream();
[[nodiscard]] std::byte* allocate(std::size_t bytes);
[[nodiscard]] std::byte* allocate_pinned(std::size_t bytes);
/// Queues a copy between device memory and pinned memory.
void copy(CudaStream stream, std::byte* to, const std::byte* from, std::size_t bytes);
/// Blocks `stream` until `flag`, which is in pinned memory, is not 0.
void hold(CudaStream stream, const std::atomic<int>& flag);
void wait(CudaStream stream);

/// The address at which `gpu` can use this host memory as device memory, or null if it cannot.
[[nodiscard]] void* as_device_memory(const void* memory, int gpu);

}  // namespace test::device_api
