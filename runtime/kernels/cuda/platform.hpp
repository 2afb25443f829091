// Declarations for the files that launch kernels through CUDA's runtime API.
#pragma once

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/gpu_kernels.hpp"

#include <cuda_runtime_api.h>

namespace antiphon {

/// Throws the `Error` for a call that has failed.
inline void check_cuda(cudaError_t result, const char* call) {
  if (result != cudaSuccess) {
    cudaGetLastError();  // Clears the error, which the next launch would report.
    cuda::driver().check(static_cast<cuda::Result>(result), call);
  }
}

inline cudaStream_t native(Stream stream) noexcept {
  return static_cast<cudaStream_t>(stream.handle);
}

/// Computes `product` with cuBLAS.
void multiply_on(Gpu& gpu, Stream stream, const MatrixProduct& product);

/// Writes the indices of `values` by descending magnitude, with a stable sort from CUB.
void argsort_on(Gpu& gpu, Stream stream, std::uint32_t* indices, const float* values,
                std::size_t count);

}  // namespace antiphon
