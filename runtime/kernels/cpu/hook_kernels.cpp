#include "runtime/kernels/hook_kernels.hpp"

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/cpu/compression.hpp"
#include "runtime/kernels/cpu/elementwise.hpp"
#include "runtime/kernels/cpu/low_rank.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <algorithm>

namespace antiphon {
namespace {

template <class T, class Void>
std::span<T> elements(const BasicBuffer<Void>& buffer) noexcept {
  return {static_cast<T*>(buffer.data()), buffer.count()};
}

class HostKernels final : public HookKernels {
 public:
  void cast(const Buffer& output, const ConstBuffer& input, double factor) const override {
    const DefaultFloatMode mode;
    cpu_elementwise_kernels().cast(output, input, factor);
  }

  void add(const Buffer& sum, const ConstBuffer& term, double factor) const override {
    const DefaultFloatMode mode;
    cpu_elementwise_kernels().add(sum, term, factor);
  }

  [[nodiscard]] std::uint64_t greatest_bits(const ConstBuffer& data) const override {
    return cpu_elementwise_kernels().greatest_bits(data);
  }

  void copy(const Buffer& output, const ConstBuffer& input) const override {
    copy_bytes(bytes_of(output).data(), bytes_of(input));
  }

  void zero(const Buffer& data) const override { std::ranges::fill(bytes_of(data), std::byte{0}); }

  void round_with_feedback(const Buffer& rounded, const Buffer& error, const ConstBuffer& gradient,
                           int divisor) const override {
    cpu::round_with_feedback(rounded, elements<float>(error), elements<const float>(gradient),
                             divisor);
  }

  void saturate(const Buffer& values, const Buffer& excess, float limit,
                float factor) const override {
    cpu::saturate(elements<float>(values), elements<float>(excess), limit, factor);
  }

  void quantise(const Buffer& blocks, const Buffer& values) const override {
    cpu::quantise(elements<QuantisedBlock>(blocks), elements<float>(values));
  }

  void add_dequantised(const Buffer& sum, const ConstBuffer& blocks, int divisor) const override {
    cpu::add_dequantised(elements<float>(sum), elements<const QuantisedBlock>(blocks), divisor);
  }

  void select_greatest(const Buffer& places, const Buffer& values, const ConstBuffer& all,
                       const Buffer& scratch) const override {
    const auto candidates = elements<std::uint32_t>(scratch);
    const auto numbers = elements<const float>(all);
    const std::size_t found = cpu::select_greatest(candidates, numbers, places.count());
    for (std::size_t index = 0; index < places.count(); ++index) {
      elements<std::uint32_t>(places)[index] = index < found ? candidates[index] : 0;
      elements<float>(values)[index] = index < found ? numbers[candidates[index]] : 0;
    }
  }

  void scatter_add(const Buffer& sum, const ConstBuffer& places, const ConstBuffer& values,
                   int divisor) const override {
    const DefaultFloatMode mode;
    for (std::size_t index = 0; const std::size_t place : elements<const std::uint32_t>(places)) {
      elements<float>(sum)[std::min(place, sum.count() - 1)] +=
          elements<const float>(values)[index++] / static_cast<float>(divisor);
    }
  }

  void find_p(const LowRank& matrix, std::uint64_t seed) const override {
    cpu::find_p(matrix, seed);
  }

  void find_q(const LowRank& matrix, std::uint64_t seed) const override {
    cpu::find_q(matrix, seed);
  }

  void split_off(const LowRank& matrix, const Buffer& approximation) const override {
    cpu::split_off(matrix, approximation);
  }
};

}  // namespace

const HookKernels& host_kernels() {
  static const HostKernels& kernels =
      *new HostKernels();  // A static object's destructor may need them.
  return kernels;
}

}  // namespace antiphon
