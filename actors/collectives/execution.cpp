#include "actors/collectives/execution.hpp"

#include "actors/kernels/float_mode.hpp"
#include "actors/protocol.hpp"

#include <algorithm>
#include <cassert>

namespace antiphon {
namespace {

constexpr Form form_of(Space space) noexcept {
  return space == Space::partial ? Form::partial : Form::element;
}

}  // namespace

Execution::Execution(const Schedule& schedule, const Operands& operands, const Pipeline& pipeline)
    : schedule_(schedule),
      operands_(operands),
      units_(operands.units()),
      segment_units_(std::min(units_, pipeline.segment_units)),
      segments_(units_ == segment_units_ ? 1 : round_up(units_, segment_units_) / segment_units_),
      window_(std::min(pipeline.window, segments_)) {
  assert(window_ <= Pipeline::max_window);
  for (std::size_t index = 0; index < window_; ++index) {
    cursors_[index].segment = index;
  }
  if (const std::size_t wide = operands.unit_bytes(Form::partial);
      wide != operands.unit_bytes(Form::element)) {
    scratch_ = std::make_unique_for_overwrite<std::byte[]>(window_ * segment_units_ * wide);
  }
}

Progress Execution::advance(Wire& wire) {
  if (schedule_.empty()) {
    return Progress::done;
  }
  const DefaultFloatMode float_mode;
  std::size_t moved = 0;
  for (std::size_t blocked = 0; finished_ < segments_;) {
    Cursor& cursor = cursors_[next_cursor_];
    if (cursor.segment < segments_) {
      const Step& step = schedule_[cursor.step];
      const Range range = range_of(cursor.segment, step.piece);
      if (moved >= slice_bytes) {
        return Progress::yielded;
      }
      if (perform(step, range, wire)) {
        blocked = 0;
        moved += range.count * operands_.unit_bytes(Form::element);
        if (++cursor.step == schedule_.size()) {
          cursor = {cursor.segment + window_, 0};
          ++finished_;
        }
        continue;
      }
    }
    next_cursor_ = next_cursor_ + 1 < window_ ? next_cursor_ + 1 : 0;
    if (++blocked == window_) {
      return Progress::blocked;
    }
  }
  return Progress::done;
}

std::optional<int> Execution::awaited_peer() const noexcept {
  const Cursor oldest = std::ranges::min(std::span(cursors_).first(window_), {}, &Cursor::segment);
  if (oldest.segment >= segments_ || schedule_.empty() || schedule_[oldest.step].peer < 0) {
    return std::nullopt;
  }
  return schedule_[oldest.step].peer;
}

Execution::Range Execution::range_of(std::size_t segment, Piece piece) const noexcept {
  const std::size_t count = std::min(segment_units_, units_ - (segment * segment_units_));
  return {segment, piece.begin(count), piece.end(count) - piece.begin(count)};
}

Bytes Execution::source(Space space, const Range& range) const noexcept {
  if (space != Space::input) {
    return target(space, range);
  }
  const std::size_t unit = operands_.unit_bytes(Form::element);
  return operands_.input.subspan(((range.segment * segment_units_) + range.begin) * unit,
                                 range.count * unit);
}

MutableBytes Execution::target(Space space, const Range& range) const noexcept {
  const std::size_t unit = operands_.unit_bytes(form_of(space));
  if (space == Space::partial && scratch_) {
    const std::size_t first = ((range.segment % window_) * segment_units_) + range.begin;
    return {scratch_.get() + (first * unit), range.count * unit};
  }
  return operands_.output.subspan(((range.segment * segment_units_) + range.begin) * unit,
                                  range.count * unit);
}

bool Execution::perform(const Step& step, const Range& range, Wire& wire) {
  if (step.sends()) {
    return wire.send(step.peer, range.segment,
                     step.action == Action::send ? source(step.from, range) : Bytes());
  }
  if (step.receives()) {
    const auto theirs = wire.receive(step.peer, range.segment);
    if (theirs && step.action != Action::await) {
      take_in(step, range, *theirs);
    }
    return theirs && wire.release(step.peer);
  }
  const Kernel& kernel = *operands_.kernel;
  std::byte* const to = target(step.to, range).data();
  const std::byte* const from = source(step.from, range).data();
  if (step.action == Action::prepare) {
    kernel.prepare(to, from, range.count, operands_.factor);
  } else {
    kernel.finish(form_of(step.from))(to, from, range.count, operands_.divisor);
  }
  return true;
}

void Execution::take_in(const Step& step, const Range& range, Bytes theirs) {
  expect(theirs.size() == range.count * operands_.unit_bytes(form_of(step.theirs)),
         "a peer sent a piece of the wrong size");
  if (step.action == Action::receive) {
    copy_bytes(target(step.to, range).data(), theirs);
    return;
  }
  // An average is divided before it is rounded to the element's type.
  const Kernel& kernel = *operands_.kernel;
  const bool divides = step.to == Space::output && operands_.divisor != 1;
  const Space to = divides ? Space::partial : step.to;
  kernel.combine(form_of(to), form_of(step.from), form_of(step.theirs))(
      target(to, range).data(), source(step.from, range).data(), theirs.data(), range.count);
  if (divides) {
    kernel.finish(Form::partial)(target(Space::output, range).data(), target(to, range).data(),
                                 range.count, operands_.divisor);
  }
}

}  // namespace antiphon
