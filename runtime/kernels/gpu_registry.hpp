// The GPUs of this process, each opened on first use.
#pragma once

#include <antiphon/export.hpp>

#include "runtime/kernels/gpu.hpp"

#include <string_view>

namespace antiphon {

/// Throws `ErrorCode::unsupported` if the build or the machine has no CUDA.
[[nodiscard]] int gpu_count();

/// Throws `ErrorCode::unsupported` likewise, or `ErrorCode::invalid_argument` if the device does
/// not exist. It is exported for the benchmark, which links `antiphon_unsealed`.
[[nodiscard]] ANTIPHON_API Gpu& gpu_at(Device device);

/// Returns the GPU of `buffer`, after checking that the GPU can access it: a kernel that used a
/// wrong address would make the device unusable for this process. Errors call the buffer `label`.
Gpu& checked_gpu_of(const char* operation, std::string_view label, const ConstBuffer& buffer);

/// "host memory", "GPU 2"
[[nodiscard]] std::string device_text(Device device);

/// Only in a build with CUDA. It loads all kernels except cuBLAS's. Loading a kernel lazily can
/// wait for the whole device, where an NCCL kernel may in turn be waiting for this thread.
[[nodiscard]] std::unique_ptr<GpuKernels> make_cuda_kernels(Gpu& gpu);
/// For the tests' emulator, which cannot run those kernels. Call it before any GPU is used.
ANTIPHON_API void substitute_gpu_kernels(Gpu::MakeKernels make) noexcept;

}  // namespace antiphon
