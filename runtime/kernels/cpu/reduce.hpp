#pragma once

#include "runtime/kernels/kernel.hpp"

namespace antiphon {

/// Returns the kernel of AVG for an integer type. Its sums are wide enough never to wrap.
const Kernel& integer_average_kernel(DataType type);

}  // namespace antiphon
