#pragma once

#include <antiphon/cuda.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

// The calls that a program makes on a GPU without the library. They go to the emulator if the
// process has it, and else to the NVIDIA driver. Memory and streams are never freed, since freeing
// would wait for the whole device.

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
void copy(CudaStream stream, void* to, const void* from, std::size_t bytes);
/// Blocks `stream` until `flag`, which is in pinned memory, is 1.
void hold(CudaStream stream, std::atomic<std::uint32_t>& flag);
void wait(CudaStream stream);
/// Makes the later work of `waiting` follow the work that `stream` has now.
void order_after(CudaStream waiting, CudaStream stream);

/// A CUDA graph.
class Graph {
 public:
  /// Captures what `enqueue` gives to `stream`. Throws if the capture has been invalidated.
  Graph(CudaStream stream, const std::function<void()>& enqueue);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void replay(CudaStream stream) const;

 private:
  void* executable_ = nullptr;
};

/// The address at which `gpu` can use this host memory as device memory, or null if it cannot.
[[nodiscard]] void* as_device_memory(const void* memory, int gpu);

}  // namespace test::device_api
