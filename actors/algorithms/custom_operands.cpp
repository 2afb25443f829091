#include "actors/algorithms/custom_operands.hpp"

#include "runtime/kernels/deferred_stream.hpp"

namespace antiphon {
namespace {

constexpr std::size_t operand_alignment = detail::CustomReduction::alignment;

}  // namespace

bool CustomOperands::reserve(const Processor& processor, std::size_t bytes) {
  const std::size_t total = (2 * round_up(bytes, operand_alignment)) + operand_alignment;
  if (processor.deferred() == nullptr) {
    reserved_ = memory_.get(processor, total);
    return true;
  }
  if (pinned_.empty() || pinned_.back().bytes().size() < total) {
    auto larger = processor.deferred()->try_pinned(total);
    if (!larger) {
      return false;
    }
    pinned_.push_back(std::move(*larger));
  }
  reserved_ = pinned_.back().bytes();
  return true;
}

void CustomOperands::load(const Processor& processor, Bytes left_operand, Bytes right_operand) {
  left = reserved_.subspan(-address_of(reserved_) % operand_alignment, left_operand.size());
  right = {left.data() + round_up(left.size(), operand_alignment), right_operand.size()};
  processor.copy(left.data(), left_operand);
  processor.copy(right.data(), right_operand);
  if (DeferredStream* const stream = processor.deferred()) {
    stream_ = stream->shared_from_this();
    loaded_marker_ = stream->mark();
  }
}

void CustomOperands::wait_until_loaded() const {
  if (stream_) {
    stream_->wait_for_markers(loaded_marker_);
  }
}

}  // namespace antiphon
