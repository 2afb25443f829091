// Declarations for the files that call CUDA.
#pragma once

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/gpu_kernels.hpp"

#include <cuda_runtime_api.h>

#include <memory>

namespace antiphon {

/// Throws the `Error` for a call that has failed.
void check_cuda(cudaError_t result, const char* call);

inline cudaStream_t native(Stream stream) noexcept {
  return static_cast<cudaStream_t>(stream.handle);
}

/// Loads all kernels except cuBLAS's. Loading a kernel lazily can wait for the whole device, where
/// an NCCL kernel may in turn be waiting for this thread.
[[nodiscard]] std::unique_ptr<GpuKernels> make_cuda_kernels(Gpu& gpu);

/// Computes `product` with cuBLAS.
void multiply_on(Gpu& gpu, Stream stream, const MatrixProduct& product);

/// Writes the indices of `values` by descending magnitude, with a stable sort from CUB.
void argsort_on(Gpu& gpu, Stream stream, std::uint32_t* indices, const float* values,
                std::size_t count);

}  // namespace antiphon
