#pragma once

#include "runtime/kernels/kernel.hpp"

namespace antiphon {

/// Returns the kernel for the best Highway target that this CPU supports, except for AVG of
/// integers.
const Kernel& cpu_kernel(DataType type, RedOpType op);

/// Returns the kernel of AVG for an integer type. Its sums are wide enough never to wrap.
const Kernel& integer_average_kernel(DataType type);

}  // namespace antiphon
