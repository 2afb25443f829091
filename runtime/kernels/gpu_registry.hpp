// The GPUs of this process, each opened on first use.
#pragma once

#include <antiphon/export.hpp>

#include "runtime/kernels/gpu.hpp"

#include <string_view>

namespace antiphon {

/// Throws `ErrorCode::unsupported` if the build or the machine has no CUDA.
[[nodiscard]] GpuDriver& gpu_driver();
/// Only in a build with CUDA. Throws `ErrorCode::unsupported` if the driver is missing or too old.
[[nodiscard]] GpuDriver& cuda_driver();

/// Throws `ErrorCode::unsupported` likewise, or `ErrorCode::invalid_argument` if the device does
/// not exist. It is exported for the benchmark, which links `antiphon_unsealed`.
[[nodiscard]] ANTIPHON_API Gpu& gpu_at(Device device);

/// Returns the GPU of `buffer`, after checking that the GPU can access it: a kernel that used a
/// wrong address would make the device unusable for this process. Errors call the buffer `label`.
Gpu& checked_gpu_of(const char* operation, std::string_view label, const ConstBuffer& buffer);

/// "host memory", "GPU 2"
[[nodiscard]] std::string device_text(Device device);

/// For the tests: replaces CUDA by `driver`. Call it before any GPU is used.
ANTIPHON_API void substitute_gpu_driver(GpuDriver& driver) noexcept;

}  // namespace antiphon
