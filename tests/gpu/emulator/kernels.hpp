#pragma once

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/gpu_kernels.hpp"

#include <memory>

namespace test::emulator {

/// The kernels that nvcc compiles, on the threads of the emulated streams.
[[nodiscard]] std::unique_ptr<antiphon::GpuKernels> make_kernels(antiphon::Gpu& gpu);

}  // namespace test::emulator
