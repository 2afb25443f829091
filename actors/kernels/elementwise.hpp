#pragma once

#include <antiphon/buffer.hpp>

namespace antiphon {

constexpr bool is_floating(ElementType type) noexcept {
  return type.data_type() >= DataType::f16 && type.data_type() <= DataType::f64;
}

/// One device's side of `antiphon/kernels.hpp`, which has checked the arguments.
struct ElementwiseKernels {
  void (*cast)(const Buffer& output, const ConstBuffer& input, double factor);
  void (*add)(const Buffer& sum, const ConstBuffer& term, double factor);
  bool (*all_finite)(const ConstBuffer& data);
};

const ElementwiseKernels& cpu_elementwise_kernels();

}  // namespace antiphon
