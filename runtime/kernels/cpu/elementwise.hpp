#pragma once

#include <antiphon/buffer.hpp>

#include <cstdint>

namespace antiphon {

/// The members of `HookKernels` that take any floating-point type, for one instruction set.
struct ElementwiseKernels {
  void (*cast)(const Buffer& output, const ConstBuffer& input, double factor);
  void (*add)(const Buffer& sum, const ConstBuffer& term, double factor);
  std::uint64_t (*greatest_bits)(const ConstBuffer& data);
};

const ElementwiseKernels& cpu_elementwise_kernels();

}  // namespace antiphon
