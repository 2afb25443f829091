#include "runtime/kernels/cuda/platform.hpp"
#include "runtime/kernels/portable/packs.hpp"

#include <cub/device/device_radix_sort.cuh>

namespace antiphon {
namespace {

constexpr unsigned threads_per_block = 256;

__global__ void list_magnitudes(std::uint32_t* magnitudes, std::uint32_t* indices,
                                const float* values, std::size_t count) {
  const std::size_t index = (std::size_t{blockIdx.x} * threads_per_block) + threadIdx.x;
  if (index < count) {
    magnitudes[index] = portable::magnitude_bits(values[index]);
    indices[index] = static_cast<std::uint32_t>(index);
  }
}

}  // namespace

void argsort_on(Gpu& gpu, Stream stream, std::uint32_t* indices, const float* values,
                std::size_t count) {
  const Gpu::Current current(gpu);
  const Scratch lists(gpu, stream, 3 * count * sizeof(std::uint32_t));
  auto* const magnitudes = reinterpret_cast<std::uint32_t*>(lists.data());
  std::uint32_t* const sorted_magnitudes = magnitudes + count;
  std::uint32_t* const unsorted_indices = sorted_magnitudes + count;
  const auto blocks = static_cast<unsigned>(portable::packs_for(count, threads_per_block));
  list_magnitudes<<<blocks, threads_per_block, 0, native(stream)>>>(magnitudes, unsorted_indices,
                                                                    values, count);
  check_cuda(cudaGetLastError(), "cudaLaunchKernel");

  // With null memory, CUB only reports how many bytes it needs.
  std::size_t bytes = 0;
  const auto sort = [&](void* memory) {
    check_cuda(
        cub::DeviceRadixSort::SortPairsDescending(
            memory, bytes, magnitudes, sorted_magnitudes, unsorted_indices, indices,
            static_cast<std::uint32_t>(count), /*begin_bit=*/0, /*end_bit=*/31, native(stream)),
        "cub::DeviceRadixSort");
  };
  sort(nullptr);
  sort(Scratch(gpu, stream, bytes).data());
}

}  // namespace antiphon
