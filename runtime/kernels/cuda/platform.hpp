// What the files that call CUDA share.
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

/// It loads all but cuBLAS's. To load one on its first use can wait for the whole device, where a
/// kernel of NCCL's may in turn be waiting for this thread.
[[nodiscard]] std::unique_ptr<GpuKernels> make_cuda_kernels(Gpu& gpu);

/// On cuBLAS, which is loaded on first use.
void multiply_on(Gpu& gpu, Stream stream, const MatrixProduct& product);

/// Lists the places of `values` by falling magnitude, the earlier of equals first. On CUB.
void rank_on(Gpu& gpu, Stream stream, std::uint32_t* places, const float* values,
             std::size_t count);

}  // namespace antiphon
