// Launches the portable kernels on CUDA.
#include "runtime/kernels/cuda/platform.hpp"
#include "runtime/kernels/gpu_registry.hpp"
#include "runtime/kernels/portable/kernels.hpp"

#include <cub/block/block_reduce.cuh>

#include <vector>

namespace antiphon {
namespace {

constexpr unsigned threads_per_block = 256;
constexpr std::size_t max_blocks = std::size_t{1} << 30U;

template <class Kernel>
__global__ void __launch_bounds__(threads_per_block)
    for_each_index(Kernel kernel, std::size_t size) {
  const std::size_t step = std::size_t{gridDim.x} * threads_per_block;
  for (std::size_t index = (std::size_t{blockIdx.x} * threads_per_block) + threadIdx.x;
       index < size; index += step) {
    kernel(index);
  }
}

/// A CUDA thread block, with the interface that portable/packs.hpp describes.
template <std::size_t Threads>
struct ThreadBlock {
  static constexpr std::size_t size = Threads;

  __device__ double sum(double own) const { return reduce(own, portable::Sum()); }
  __device__ std::uint64_t max(std::uint64_t own) const {
    return reduce(own, portable::Extreme<false>());
  }

  template <class T, class Op>
  __device__ static T reduce(T own, Op op) {
    using Reduce = cub::BlockReduce<T, int{Threads}>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ T result;
    __syncthreads();  // Waits until all threads have read the previous result.
    const T thread_0_result = Reduce(storage).Reduce(own, op);
    if (threadIdx.x == 0) {
      result = thread_0_result;
    }
    __syncthreads();
    return result;
  }

  std::size_t index;
  std::size_t count;
  std::size_t thread;
};

template <std::size_t Threads, class Kernel>
__global__ void __launch_bounds__(Threads) for_each_block(Kernel kernel) {
  ThreadBlock<Threads> block{blockIdx.x, gridDim.x, threadIdx.x};
  kernel(block);
}

std::vector<const void*>& all_kernels() {
  static std::vector<const void*> kernels;
  return kernels;
}

/// Instantiating this variable adds a kernel to `all_kernels` when the library is loaded.
template <auto Function>
const void* const registered = all_kernels().emplace_back(reinterpret_cast<const void*>(Function));

class Cuda {
 public:
  explicit Cuda(Gpu& gpu) : gpu_(gpu) {}

  template <class Byte>
  Byte* address(Byte* pointer) const noexcept {
    return pointer;
  }

  template <class Kernel>
  void launch(Stream stream, Kernel kernel) const {
    std::size_t size = kernel.size();
    void* arguments[] = {&kernel, &size};
    start(registered<for_each_index<Kernel>>, stream,
          std::min(portable::packs_for(size, threads_per_block), max_blocks), threads_per_block,
          arguments);
  }

  template <std::size_t Threads, class Kernel>
  void launch_blocks(Stream stream, std::size_t count, Kernel kernel) const {
    void* arguments[] = {&kernel};
    start(registered<for_each_block<Threads, Kernel>>, stream, count, Threads, arguments);
  }

  void multiply(Stream stream, const MatrixProduct& product) const {
    multiply_on(gpu_, stream, product);
  }

  void argsort(Stream stream, std::uint32_t* indices, const float* values,
               std::size_t count) const {
    argsort_on(gpu_, stream, indices, values, count);
  }

 private:
  void start(const void* kernel, Stream stream, std::size_t blocks, unsigned threads,
             void** arguments) const {
    const Gpu::Current current(gpu_);
    check_cuda(cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), threads, arguments, 0,
                                native(stream)),
               "cudaLaunchKernel");
  }

  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<GpuKernels> make_cuda_kernels(Gpu& gpu) {
  const Gpu::Current current(gpu);
  for (const void* const kernel : all_kernels()) {
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
  }
  // CUB's kernels can only be loaded by running them. It has different kernels for short and long
  // inputs.
  const Stream stream = gpu.staging_stream();
  for (const std::size_t count : {1U, 1U << 16U}) {
    const Scratch values(gpu, stream, count * sizeof(float));
    const Scratch indices(gpu, stream, count * sizeof(std::uint32_t));
    argsort_on(gpu, stream, reinterpret_cast<std::uint32_t*>(indices.data()),
               reinterpret_cast<const float*>(values.data()), count);
  }
  return std::make_unique<portable::Kernels<Cuda>>(gpu);
}

}  // namespace antiphon
