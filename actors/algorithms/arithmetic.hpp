#pragma once

#include "runtime/kernels/kernel.hpp"
#include "runtime/kernels/number.hpp"
#include "runtime/kernels/processor.hpp"

#include <array>

namespace antiphon {

class CustomOperands;

/// How a collective's elements are reduced, if at all, and on which processor.
struct Arithmetic {
  using Input = GpuKernels::Input;
  using Output = GpuKernels::Output;

  Processor processor;
  const Kernel* kernel = nullptr;
  CustomOperands* custom = nullptr;  ///< For a custom reduction, which has no kernel.
  DataType type = DataType::byte;
  RedOpType op = RedOpType::SUM;
  Number factor{1.0};
  Scaling scaling;
  std::uint64_t identity = 0;  ///< From `identity_pattern`.
  /// The bytes of a unit, in each `Form`. A unit is a real number, an element of a custom
  /// reduction, or else a byte.
  std::array<std::size_t, 2> unit_bytes{1, 1};
  std::size_t units_per_element = 1;

  [[nodiscard]] std::size_t bytes(Form form) const noexcept {
    return unit_bytes[Kernel::index(form)];
  }

  // These dispatch the CPU kernel or the CUDA kernel.

  void combine(Output out, Input a, Input b, std::size_t count) const {
    if (processor.gpu() != nullptr) {
      processor.combine(type, op, out, a, b, count, scaling.scale);
    } else {
      kernel->combine(out.form, a.form, b.form)(out.data, a.data, b.data, count, scaling.scale);
    }
  }

  void prepare(std::byte* partial, const std::byte* input, std::size_t count) const {
    if (processor.gpu() != nullptr) {
      processor.prepare(type, partial, input, count, factor);
    } else {
      kernel->prepare(partial, input, count, factor);
    }
  }

  void finish(std::byte* output, Input from, std::size_t count) const {
    if (processor.gpu() != nullptr) {
      processor.finish(type, op, output, from, count, scaling.divisor);
    } else {
      kernel->finish(from.form)(output, from.data, count, scaling.divisor);
    }
  }

  void fill_with_identity(MutableBytes elements, bool bypass_cache) const {
    if (processor.gpu() != nullptr) {
      processor.fill(elements, identity);
    } else {
      fill_bytes(elements, identity, bypass_cache);
    }
  }
};

}  // namespace antiphon
