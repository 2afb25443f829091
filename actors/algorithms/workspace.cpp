#include "actors/algorithms/workspace.hpp"

#include <algorithm>

namespace antiphon {

Workspace::Workspace(const Operands& operands, const Arithmetic& arithmetic, const Plan& plan)
    : arithmetic_(arithmetic),
      scratch_blocks_(operands.largest_block),
      segment_units_(plan.segment_units),
      partials_in_output_(operands.kind == CollectiveKind::all_reduce &&
                          arithmetic.bytes(Form::partial) == arithmetic.bytes(Form::element)) {
  set_operands(operands);
  const std::size_t units =
      std::max(operands.input.blocks.largest(), operands.output.blocks.largest()) *
      arithmetic.units_per_element;
  segments_ = units <= segment_units_ ? 1 : round_up(units, segment_units_) / segment_units_;
  window_ = std::min(plan.window, segments_);

  const bool pads_blocks = operands.kind == CollectiveKind::all_to_all;
  if (plan.algorithm == Algorithm::latency && !pads_blocks) {
    for (const Operand* side : {&operands.input, &operands.output}) {
      if (side->blocks.blocks() > 1) {
        scratch_blocks_ = side->blocks;
      }
    }
  }
  if (!partials_in_output_) {
    spare_offset_ = scratch_units(plan.schedule->partial_blocks) * arithmetic.bytes(Form::partial);
  }
  scratch_bytes_ = spare_offset_ +
                   (scratch_units(plan.schedule->spare_blocks) * arithmetic.bytes(Form::element));
  const MutableBytes scratch = scratch_memory_.get(arithmetic.processor, window_ * scratch_bytes_);
  scratch_.assign(ConstBuffer(scratch));
  if (pads_blocks) {
    // The padding is sent too, and must not show what the memory held before.
    arithmetic.processor.zero(scratch);
  }
}

const Partition& Workspace::blocks_of(Space space) const noexcept {
  switch (space) {
    case Space::input: return operands_->input.blocks;
    case Space::output: return operands_->output.blocks;
    default: return scratch_blocks_;
  }
}

// The units of scratch memory before `block`. No block takes more than a segment.
std::size_t Workspace::scratch_units(int block) const noexcept {
  return std::min(scratch_blocks_.start(block) * arithmetic_.units_per_element,
                  static_cast<std::size_t>(block) * segment_units_);
}

Range Workspace::range_of(const Step& step, std::size_t segment) const noexcept {
  const std::size_t units = blocks_of(step.extent.space).count(step.extent.block, step.blocks) *
                            arithmetic_.units_per_element;
  const std::size_t count =
      std::min(segment_units_, units - std::min(units, segment * segment_units_));
  return {segment, step.piece.begin(count), step.piece.end(count) - step.piece.begin(count)};
}

Location Workspace::locate(Place place, const Range& range) const noexcept {
  const Form form = place.space == Space::partial ? Form::partial : Form::element;
  const std::size_t unit = arithmetic_.bytes(form);
  if (place.space == Space::scratch || (place.space == Space::partial && !partials_in_output_)) {
    const std::size_t start = (range.segment % window_ * scratch_bytes_) +
                              (place.space == Space::scratch ? spare_offset_ : 0);
    return {Location::scratch, form, start + ((scratch_units(place.block) + range.begin) * unit),
            range.count * unit};
  }
  const bool is_input = place.space == Space::input;
  const Operand& side = is_input ? operands_->input : operands_->output;
  const std::size_t first = (side.blocks.start(place.block) * arithmetic_.units_per_element) +
                            (range.segment * segment_units_) + range.begin;
  return {is_input ? Location::input : Location::output, form, first * unit, range.count * unit};
}

[[gnu::noinline]] Bytes Workspace::pack(const Location& location, std::size_t operand) {
  const MutableBytes copy = packed_[operand].get(arithmetic_.processor, location.bytes);
  arithmetic_.processor.read(*areas_[location.area], location.offset, copy);
  return copy;
}

}  // namespace antiphon
