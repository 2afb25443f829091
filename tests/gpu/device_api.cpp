#include "tests/gpu/device_api.hpp"

#include "runtime/kernels/cuda_driver.hpp"

#include <fmt/format.h>

#include <dlfcn.h>
#include <malloc.h>

#include <cstdlib>
#include <span>
#include <stdexcept>

namespace test::device_api {
namespace {

using antiphon::cuda::CaptureMode;
using antiphon::cuda::Context;
using antiphon::cuda::Result;

/// The emulator, if the process has it, and else the NVIDIA driver. Null without either.
void* driver() {
  static void* const handle =
      dlopen(dlsym(RTLD_DEFAULT, "cuInit") != nullptr ? nullptr : "libcuda.so.1", RTLD_NOW);
  return handle;
}

template <class... Arguments>
Result try_call(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(driver(), name))(arguments...);
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const Result result = try_call(name, arguments...); result != Result::success) {
    throw std::runtime_error(fmt::format("{} failed with {}", name, static_cast<int>(result)));
  }
}

void* untyped(CudaStream stream) { return stream; }

using Adopt = void* (*)(const void* memory, int gpu);

/// Null on a real GPU.
Adopt emulated_adopt() {
  static const auto adopt = reinterpret_cast<Adopt>(dlsym(RTLD_DEFAULT, "emulator_adopt_memory"));
  return adopt;
}

/// Grows the heap once, for all threads and sizes, and pins it for every GPU. The conformance
/// suite's vectors are then in pinned memory, but its stacks and shared memory are not.
std::span<const std::byte> pin_the_heap() {
  constexpr std::size_t bytes = std::size_t{1} << 30U;
  constexpr std::size_t page = std::size_t{1} << 16U;

  // NOLINTBEGIN(concurrency-mt-unsafe, *-no-malloc): before `main`
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  use_gpu(0);
  void* const heap = std::aligned_alloc(page, bytes);
  call("cuMemHostRegister_v2", heap, bytes, antiphon::cuda::host_alloc_portable_and_mapped);
  const std::span<const std::byte> pinned(static_cast<const std::byte*>(heap), bytes);
  std::free(heap);
  // A buffer that begins in the last quarter might end beyond it.
  return pinned.first(bytes / 4 * 3);
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a failure should end the test
const std::span<const std::byte> pinned_heap = [] {
  if (emulated_adopt() != nullptr) {
    return std::span<const std::byte>();
  }
  mallopt(M_ARENA_MAX, 1);  // Before CUDA starts its threads.
  if (driver() == nullptr || try_call("cuInit", 0U) != Result::success || gpu_count() == 0) {
    fmt::print("SKIPPED: there is no GPU\n");
    std::exit(77);
  }
  // NOLINTEND(concurrency-mt-unsafe, *-no-malloc)
  return pin_the_heap();
}();

}  // namespace

int gpu_count() {
  int count = 0;
  call("cuDeviceGetCount", &count);
  return count;
}

void use_gpu(int index) {
  Context context = nullptr;
  call("cuDevicePrimaryCtxRetain", &context, index);
  call("cuCtxSetCurrent", context);
}

CudaStream make_stream() {
  void* stream = nullptr;
  call("cuStreamCreateWithPriority", &stream, antiphon::cuda::stream_non_blocking, 0);
  return static_cast<CudaStream>(stream);
}

std::byte* allocate(std::size_t bytes) {
  void* memory = nullptr;
  call("cuMemAlloc_v2", &memory, bytes);
  return static_cast<std::byte*>(memory);
}

std::byte* allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  call("cuMemHostAlloc", &memory, bytes, antiphon::cuda::host_alloc_portable_and_mapped);
  return static_cast<std::byte*>(memory);
}

void copy(CudaStream stream, void* to, const void* from, std::size_t bytes) {
  call("cuMemcpyAsync", to, from, bytes, untyped(stream));
}

void hold(CudaStream stream, std::atomic<std::uint32_t>& flag) {
  call("cuStreamWaitValue32_v2", untyped(stream), static_cast<void*>(&flag), std::uint32_t{1}, 0U);
}

void wait(CudaStream stream) { call("cuStreamSynchronize", untyped(stream)); }

void order_after(CudaStream waiting, CudaStream stream) {
  void* event = nullptr;
  call("cuEventCreate", &event, antiphon::cuda::event_disable_timing);
  call("cuEventRecord", event, untyped(stream));
  call("cuStreamWaitEvent", untyped(waiting), event, 0U);
  call("cuEventDestroy_v2", event);
}

Graph::Graph(CudaStream stream, const std::function<void()>& enqueue) {
  call("cuStreamBeginCapture_v2", untyped(stream), CaptureMode::global);
  enqueue();
  void* graph = nullptr;
  call("cuStreamEndCapture", untyped(stream), &graph);
  call("cuGraphInstantiateWithFlags", &executable_, graph, std::uint64_t{0});
  call("cuGraphDestroy", graph);
}

Graph::~Graph() { try_call("cuGraphExecDestroy", executable_); }

void Graph::replay(CudaStream stream) const { call("cuGraphLaunch", executable_, untyped(stream)); }

void* as_device_memory(const void* memory, int gpu) {
  if (const Adopt adopt = emulated_adopt()) {
    return adopt(memory, gpu);
  }
  const auto offset = reinterpret_cast<std::uintptr_t>(memory) -
                      reinterpret_cast<std::uintptr_t>(pinned_heap.data());
  // NOLINTNEXTLINE(*-const-cast): the caller restores the constness
  return offset < pinned_heap.size() ? const_cast<void*>(memory) : nullptr;
}

}  // namespace test::device_api
