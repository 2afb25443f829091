#pragma once

#include <antiphon/buffer.hpp>

#include <cstdint>

namespace antiphon {

constexpr bool is_floating(ElementType type) noexcept {
  return type.data_type() >= DataType::f16 && type.data_type() <= DataType::f64;
}

constexpr std::uint64_t bits_of_infinity(DataType type) noexcept {
  switch (type) {
    case DataType::f16: return 0x7C00;
    case DataType::bf16: return 0x7F80;
    case DataType::f32: return 0x7F80'0000;
    default: return 0x7FF0'0000'0000'0000;
  }
}

/// One device's side of `antiphon/kernels.hpp`, which has checked the arguments.
struct ElementwiseKernels {
  void (*cast)(const Buffer& output, const ConstBuffer& input, double factor);
  void (*add)(const Buffer& sum, const ConstBuffer& term, double factor);
  /// The bits of the greatest magnitude, among which a NaN's are greater than infinity's.
  std::uint64_t (*greatest_bits)(const ConstBuffer& data);
};

const ElementwiseKernels& cpu_elementwise_kernels();

}  // namespace antiphon
