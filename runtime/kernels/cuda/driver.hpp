#pragma once

#include "runtime/kernels/gpu.hpp"

namespace antiphon {

/// Throws `ErrorCode::unsupported` if the machine has no driver, or one that is too old.
[[nodiscard]] GpuDriver& cuda_driver();

}  // namespace antiphon
