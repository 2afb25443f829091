#pragma once

#include "runtime/kernels/hook_kernels.hpp"

namespace antiphon {

/// The hooks' kernels on the host. `HookKernels` documents each member.
class CpuHookKernels final : public HookKernels {
 public:
  // In elementwise.cpp.
  void cast(const Buffer& output, const ConstBuffer& input, double factor) const override;
  void add(const Buffer& sum, const ConstBuffer& term, double factor) const override;
  [[nodiscard]] std::uint64_t max_magnitude_bits(const ConstBuffer& data) const override;
  void copy(const Buffer& output, const ConstBuffer& input) const override;
  void zero(const Buffer& data) const override;

  // In compression.cpp.
  void round_with_feedback(const Buffer& rounded, const Buffer& error, const ConstBuffer& gradient,
                           int divisor) const override;
  void saturate(const Buffer& values, const Buffer& excess, float limit,
                float factor) const override;
  void quantise(const Buffer& blocks, const Buffer& values) const override;
  void add_dequantised(const Buffer& sum, const ConstBuffer& blocks, int divisor) const override;
  void select_largest(const Buffer& indices, const Buffer& values, const ConstBuffer& all,
                      const Buffer& scratch) const override;
  void scatter_add(const Buffer& sum, const ConstBuffer& indices, const ConstBuffer& values,
                   int divisor) const override;

  // In low_rank.cpp.
  void find_p(const LowRank& matrix, std::uint64_t seed) const override;
  void find_q(const LowRank& matrix, std::uint64_t seed) const override;
  void subtract_approximation(const LowRank& matrix, const Buffer& approximation) const override;
};

}  // namespace antiphon
