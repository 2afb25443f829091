#pragma once

#include "runtime/kernels/kernel.hpp"

namespace antiphon {

/// The kernel for the best Highway target that this processor supports.
const Kernel& cpu_kernel(DataType type, RedOpType op);

}  // namespace antiphon
