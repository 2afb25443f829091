// The device API on real GPUs. Like a user's program, this file includes the public headers beside
// CUDA's, and has a CUDA runtime of its own.

#include <antiphon/antiphon.hpp>

#include "tests/gpu/device_api.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <span>
#include <stdexcept>

namespace test::device_api {
namespace {

static_assert(std::same_as<CudaStream, cudaStream_t>);
static_assert(requires(__half* half, const __nv_bfloat16* bfloat, cudaStream_t stream) {
  { antiphon::cuda_buffer(half, 1, stream) } -> std::same_as<antiphon::Buffer>;
  { antiphon::cuda_buffer(bfloat, 1) } -> std::same_as<antiphon::ConstBuffer>;
});

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

__global__ void spin(const volatile int* flag) {
  while (*flag == 0) {
  }
}

/// Grows the heap once, for all threads and sizes, and pins it for every GPU. The conformance
/// suite's vectors are then in pinned memory, but its stacks and shared memory are not.
std::span<const std::byte> pin_the_heap() {
  constexpr std::size_t bytes = std::size_t{1} << 30U;
  constexpr std::size_t page = std::size_t{1} << 16U;

  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  void* const heap = std::aligned_alloc(page, bytes);
  check(cudaHostRegister(heap, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped));
  const std::span<const std::byte> pinned(static_cast<const std::byte*>(heap), bytes);
  std::free(heap);
  // A buffer that begins in the last quarter might end beyond it.
  return pinned.first(bytes / 4 * 3);
}

const std::span<const std::byte> pinned_heap = [] {
  mallopt(M_ARENA_MAX, 1);  // Before CUDA starts its threads.
  if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
    std::puts("SKIPPED: there is no GPU");
    std::exit(77);
  }
  return pin_the_heap();
}();

}  // namespace

int gpu_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  return count;
}

void use_gpu(int index) {
  check(cudaSetDevice(index));
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes,
                              spin));  // Loads the kernel now, while loading cannot deadlock.
}

CudaStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::byte* allocate(std::size_t bytes) {
  std::byte* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

std::byte* allocate_pinned(std::size_t bytes) {
  std::byte* memory = nullptr;
  check(cudaMallocHost(&memory, bytes));
  return memory;
}

void copy(CudaStream stream, std::byte* to, const std::byte* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

void hold(CudaStream stream, const std::atomic<int>& flag) {
  spin<<<1, 1, 0, stream>>>(reinterpret_cast<const volatile int*>(&flag));
  check(cudaGetLastError());
}

void wait(CudaStream stream) { check(cudaStreamSynchronize(stream)); }

void* as_device_memory(const void* memory, int /*gpu*/) {
  const auto offset = reinterpret_cast<std::uintptr_t>(memory) -
                      reinterpret_cast<std::uintptr_t>(pinned_heap.data());
  return offset < pinned_heap.size() ? const_cast<void*>(memory) : nullptr;
}

}  // namespace test::device_api
