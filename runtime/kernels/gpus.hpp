// The GPUs of this process, each opened on first use.
#pragma once

#include <antiphon/export.hpp>

#include "runtime/kernels/gpu.hpp"

#include <string_view>

namespace antiphon {

/// Throws `ErrorCode::unsupported` if the build or the machine has no CUDA.
[[nodiscard]] GpuDriver& gpu_driver();

/// Throws that too, or `ErrorCode::invalid_argument` for a device that is not there.
/// The benchmark calls it too, through `antiphon_unsealed`.
[[nodiscard]] ANTIPHON_API Gpu& gpu_at(Device device);

/// The GPU of a buffer that errors call `title`, after checking that it is there: a
/// kernel that used a wrong address would end all use of the device in this process.
Gpu& checked_gpu_of(const char* operation, std::string_view title, const ConstBuffer& buffer);

/// "host memory", "GPU 2"
[[nodiscard]] std::string place_text(Device device);

/// For the tests: has `driver` stand for CUDA. Before any GPU is used.
ANTIPHON_API void substitute_gpu_driver(GpuDriver& driver) noexcept;

}  // namespace antiphon
