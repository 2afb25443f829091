#pragma once

#include "runtime/kernels/hook_kernels.hpp"
#include "runtime/kernels/kernel.hpp"
#include "runtime/kernels/region.hpp"

namespace antiphon {

/// C = A B, or C = Aᵀ B. All are column-major.
struct MatrixProduct {
  float* c;
  const float* a;
  const float* b;
  std::size_t a_rows;
  std::size_t a_columns;
  std::size_t b_columns;
  bool transposes_a;
};

/// The kernels of one GPU. The reduction kernels give the same bits as a `Kernel` on the host.
/// Every address is in the GPU's memory, or in `Pinned` memory.
class GpuKernels : public HookKernels {
 public:
  /// An operand or result of a reduction, with its `Form`.
  template <class Byte>
  struct Numbers {
    Byte* data;
    Form form;
  };
  using Input = Numbers<const std::byte>;
  using Output = Numbers<std::byte>;

  virtual void combine(Stream stream, DataType type, RedOpType op, Output out, Input a, Input b,
                       std::size_t count, double scale) const = 0;
  virtual void prepare(Stream stream, DataType type, std::byte* partial, const std::byte* input,
                       std::size_t count, const Number& factor) const = 0;
  virtual void finish(Stream stream, DataType type, RedOpType op, std::byte* output, Input from,
                      std::size_t count, double divisor) const = 0;

  /// Fills `bytes` with copies of `pattern`.
  virtual void fill(Stream stream, MutableBytes bytes, std::uint64_t pattern) const = 0;
  /// `to` and `from` have the same width and count.
  virtual void copy_rows(Stream stream, const Region::Rows& to, const Region::Rows& from) const = 0;
};

}  // namespace antiphon
