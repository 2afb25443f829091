#include "actors/algorithms/custom_operands.hpp"

namespace antiphon {

void CustomOperands::load(const Processor& processor, Bytes left_operand, Bytes right_operand) {
  constexpr std::size_t alignment = detail::CustomReduction::alignment;
  const std::size_t stride = round_up(left_operand.size(), alignment);
  const MutableBytes memory = memory_for(processor, (2 * stride) + alignment);
  left = memory.subspan(-address_of(memory) % alignment, left_operand.size());
  right = {left.data() + stride, right_operand.size()};
  processor.copy(left.data(), left_operand);
  processor.copy(right.data(), right_operand);
  if (Gpu* const gpu = processor.gpu()) {
    copied.emplace(*gpu, processor.stream());
  }
}

MutableBytes CustomOperands::memory_for(const Processor& processor, std::size_t bytes) {
  if (processor.gpu() == nullptr) {
    return memory_.get(processor, bytes);
  }
  if (pinned_.empty() || pinned_.back().bytes().size() < bytes) {
    pinned_.emplace_back(*processor.gpu(), bytes);
  }
  return pinned_.back().bytes();
}

}  // namespace antiphon
