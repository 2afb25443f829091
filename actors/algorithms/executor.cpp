#include "actors/algorithms/executor.hpp"

#include <antiphon/error.hpp>

#include "actors/algorithms/custom_operands.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace antiphon {
namespace {

/// Whether the output is large, in host memory, and not read by the schedule.
bool should_bypass_cache(const Operands& operands, const Schedule& steps) noexcept {
  const auto sends_output = [](const Step& step) {
    return step.action == Action::send && step.from.space == Space::output;
  };
  return !operands.is_staged && !operands.in_place &&
         prefers_non_temporal_stores(operands.output.memory.size()) &&
         std::ranges::none_of(steps, sends_output);
}

/// Whether `steps` only send the input to one peer, and reduce that peer's input into the output.
bool is_pairwise_exchange(const Schedule& steps) noexcept {
  if (steps.size() != 2) {
    return false;
  }
  const Step& first = steps.front();
  const Step& last = steps.back();
  return first.action == Action::send && first.from.space == Space::input &&
         last.action == Action::reduce && last.peer == first.peer &&
         last.from.space == Space::input && last.other.space != Space::partial &&
         last.to.space == Space::output;
}

}  // namespace

// NOLINTNEXTLINE(*-pro-type-member-init)
ScheduleExecutor::ScheduleExecutor(const Operands& operands, const Arithmetic& arithmetic,
                                   const Plan& plan)
    : steps_(plan.schedule->steps),
      arithmetic_(arithmetic),
      workspace_(operands, arithmetic, plan),
      algorithm_(plan.algorithm),
      is_pairwise_exchange_(algorithm_ == Algorithm::bandwidth && is_pairwise_exchange(steps_)),
      bypasses_cache_(algorithm_ != Algorithm::latency && should_bypass_cache(operands, steps_)),
      bound_steps_(std::min(workspace_.window() * steps_.size(), max_bound_steps)) {
  restart(operands);
}

// Its helpers are small, and calling them would be half of what a small step costs.
[[gnu::hot, gnu::flatten, gnu::noinline]] Progress ScheduleExecutor::advance(StepIo& io) {
  if (steps_.empty()) {
    return Progress::done;
  }
  const DefaultFloatMode float_mode;
  const std::size_t segments = workspace_.segments();
  const std::size_t window = workspace_.window();
  std::size_t moved_bytes = 0;
  for (std::size_t blocked_cursors = 0; finished_segments_ < segments;) {
    Cursor& cursor = cursors_[next_cursor_];
    if (cursor.segment < segments) {
      if (moved_bytes >= slice_bytes && refilled_.empty()) {
        return Progress::yielded;
      }
      const Step& step = steps_[cursor.step];
      BoundStep& bound = bound_steps_[((cursor.step * window) + next_cursor_) % max_bound_steps];
      if (bound.step != &step || bound.range.segment != cursor.segment) {
        bound = bind(step, cursor.segment);
      }
      if (bound.is_skipped || perform(bound, io)) {
        blocked_cursors = 0;
        moved_bytes += cache_line_bytes + (bound.range.count * arithmetic_.bytes(Form::element));
        if (++cursor.step == steps_.size()) {
          cursor = {cursor.segment + window, 0};
          ++finished_segments_;
        }
        continue;
      }
    }
    next_cursor_ = next_cursor_ + 1 < window ? next_cursor_ + 1 : 0;
    if (++blocked_cursors == window) {
      return Progress::blocked;
    }
  }
  return Progress::done;
}

std::optional<int> ScheduleExecutor::awaited_rank() const noexcept {
  const Cursor oldest =
      std::ranges::min(std::span(cursors_).first(workspace_.window()), {}, &Cursor::segment);
  if (custom_segment_ || oldest.segment >= workspace_.segments() || steps_.empty() ||
      steps_[oldest.step].peer < 0) {
    return std::nullopt;
  }
  return steps_[oldest.step].peer;
}

[[gnu::noinline]] ScheduleExecutor::BoundStep ScheduleExecutor::bind(
    const Step& step, std::size_t segment) const noexcept {
  const Range range = workspace_.range_of(step, segment);
  BoundStep bound{&step, range, can_skip(step, range), {}, {}, {}};
  if (bound.is_skipped || step.action == Action::signal || step.action == Action::wait_for_signal) {
    return bound;
  }
  if (step.action != Action::receive) {
    bound.from = workspace_.locate(step.from, range);
  }
  if (step.action != Action::send) {
    bound.other = workspace_.locate(step.other, range);
    bound.to = workspace_.locate(step.to, range);
  }
  return bound;
}

bool ScheduleExecutor::can_skip(const Step& step, const Range& range) const noexcept {
  if (range.count == 0) {
    // The signature check needs every frame of a latency schedule.
    return algorithm_ != Algorithm::latency || step.peer < 0;
  }
  // Without zero-copy, an acknowledgement only makes room for a later segment.
  return (step.action == Action::signal || step.action == Action::wait_for_signal) &&
         algorithm_ == Algorithm::bandwidth &&
         workspace_.range_of(step, range.segment + workspace_.window()).count == 0;
}

bool ScheduleExecutor::perform(const BoundStep& bound, StepIo& io) {
  const Step& step = *bound.step;
  if (step.sends()) {
    return perform_send(bound, io);
  }
  if (arithmetic_.custom != nullptr && bound.range.count > 0 &&
      (step.action == Action::reduce || step.action == Action::combine)) {
    return perform_custom(bound, io);
  }
  if (step.receives()) {
    return perform_receive(bound, io);
  }
  perform_locally(bound);
  return true;
}

bool ScheduleExecutor::perform_send(const BoundStep& bound, StepIo& io) {
  const int peer = bound.step->peer;
  const std::size_t segment = bound.range.segment;
  if (!refilled_.empty()) {
    return io.send(peer, segment, std::exchange(refilled_, {}), /*is_stable=*/false);
  }
  const bool has_data = bound.step->action == Action::send && bound.range.count > 0;
  const Bytes in_place = has_data ? workspace_.in_place(bound.from) : Bytes();
  if (!has_data || !in_place.empty()) {
    return io.send(peer, segment, in_place, /*is_stable=*/true);
  }
  // Strided data is packed only when it can be sent.
  return io.has_room(peer, bound.from.bytes) &&
         io.send(peer, segment, workspace_.read(bound.from), /*is_stable=*/false);
}

std::optional<Bytes> ScheduleExecutor::receive(const BoundStep& bound, StepIo& io,
                                               MutableBytes place) {
  const auto theirs = io.receive(bound.step->peer, bound.range.segment, place);
  if (theirs && theirs->size() != bound.other.bytes) [[unlikely]] {
    throw Error(ErrorCode::system, "", "a peer sent a piece of the wrong size");
  }
  return theirs;
}

bool ScheduleExecutor::perform_receive(const BoundStep& bound, StepIo& io) {
  const Step& step = *bound.step;
  const bool copies = step.action == Action::receive && bound.range.count > 0;
  const auto theirs = receive(bound, io, copies ? workspace_.in_place(bound.to) : MutableBytes());
  if (!theirs) {
    return false;
  }
  if (theirs->empty()) {
    // A signal, or a frame that only the signature check needs.
  } else if (copies) {
    copy(bound.to, *theirs);
  } else if (step.action == Action::receive_and_finish) {
    finish(bound, *theirs, bound.other.form);
  } else if (!is_pairwise_exchange_ || !combine_and_refill(bound, io)) {
    combine(bound, *theirs);
  }
  return io.release(step.peer);
}

// Overwrites each cache line of the peer's data with this cursor's next segment, just after reading
// it. So a line moves between the cores once, rather than once to be read and once to be written.
// That halves the time (`antiphon-bench --ops all_reduce --sizes 1M`). Returns false if it is not
// possible.
[[gnu::noinline]] bool ScheduleExecutor::combine_and_refill(const BoundStep& bound, StepIo& io) {
  const std::size_t count = bound.range.count;
  const Step& send = steps_.front();
  const Range later = workspace_.range_of(send, bound.range.segment + workspace_.window());
  const bool divides = arithmetic_.scaling.divisor != 1;
  if (later.count != count ||
      (divides && arithmetic_.bytes(Form::partial) != arithmetic_.bytes(Form::element))) {
    return false;
  }
  const MutableBytes theirs = io.reusable(bound.step->peer);
  const Bytes next = workspace_.in_place(workspace_.locate(send.from, later));
  if (theirs.empty() || next.empty()) {
    return false;
  }
  const Bytes own = workspace_.read(bound.from);
  workspace_.write(bound.to, [&](MutableBytes to) {
    arithmetic_.kernel->combine_and_refill(to.data(), own.data(), theirs.data(), next.data(), count,
                                           arithmetic_.scaling.scale);
    if (divides) {
      arithmetic_.finish(to.data(), {to.data(), Form::partial}, count);
    }
  });
  refilled_ = theirs;
  return true;
}

[[gnu::noinline]] void ScheduleExecutor::perform_locally(const BoundStep& bound) {
  const Action action = bound.step->action;
  const Kernel* const kernel = arithmetic_.kernel;
  if (action == Action::combine) {
    combine(bound, workspace_.read(bound.other, 1));
  } else if (action == Action::fill) {
    if (kernel != nullptr) {
      workspace_.write(bound.to, [&](MutableBytes to) {
        arithmetic_.fill_with_identity(to, workspace_.segments() * to.size() > cached_bytes);
      });
    }
  } else if (const Bytes from = workspace_.read(bound.from); action == Action::finish) {
    finish(bound, from, bound.from.form);
  } else if (action == Action::copy || kernel == nullptr) {
    copy(bound.to, from);
  } else {
    workspace_.write(bound.to, [&](MutableBytes to) {
      arithmetic_.prepare(to.data(), from.data(), bound.range.count);
    });
  }
}

void ScheduleExecutor::finish(const BoundStep& bound, Bytes from, Form form) {
  if (arithmetic_.kernel == nullptr) {
    copy(bound.to, from);
    return;
  }
  workspace_.write(bound.to, [&](MutableBytes target) {
    arithmetic_.finish(target.data(), {from.data(), form}, bound.range.count);
  });
}

void ScheduleExecutor::copy(const Location& to, Bytes from) {
  if (bypasses_cache_ && to.area == Location::output) {
    if (const MutableBytes target = workspace_.in_place(to);
        !target.empty() && target.data() != from.data()) {
      copy_non_temporal(target.data(), from);
      return;
    }
  }
  workspace_.write(to,
                   [&](MutableBytes target) { arithmetic_.processor.copy(target.data(), from); });
}

// The kernels are commutative, so the order of the operands does not matter here.
void ScheduleExecutor::combine(const BoundStep& bound, Bytes other) {
  const std::size_t count = bound.range.count;
  const Bytes own = workspace_.read(bound.from);
  const auto combine_into = [&](Form form, MutableBytes to) {
    arithmetic_.combine({to.data(), form}, {own.data(), bound.from.form},
                        {other.data(), bound.other.form}, count);
  };
  workspace_.write(bound.to, [&](MutableBytes to) {
    if (bound.to.form == Form::partial || arithmetic_.scaling.divisor == 1) {
      combine_into(bound.to.form, to);
      return;
    }
    // An average is divided before it is rounded to the element's type.
    const std::size_t sum_bytes = count * arithmetic_.bytes(Form::partial);
    const MutableBytes sum =
        sum_bytes == to.size() ? to : undivided_sum_.get(arithmetic_.processor, sum_bytes);
    combine_into(Form::partial, sum);
    arithmetic_.finish(to.data(), {sum.data(), Form::partial}, count);
  });
}

// The first call for a step loads the operands, and a later call takes the function's result.
[[gnu::noinline]] bool ScheduleExecutor::perform_custom(const BoundStep& bound, StepIo& io) {
  const Step& step = *bound.step;
  CustomOperands& custom = *arithmetic_.custom;
  if (custom_segment_) {
    if (custom_segment_ != bound.range.segment || custom.phase != CustomOperands::Phase::reduced) {
      return false;
    }
    copy(bound.to, custom.left);
    custom.phase = CustomOperands::Phase::empty;
    custom_segment_.reset();
    return true;
  }
  if (!custom.reserve(arithmetic_.processor, bound.from.bytes)) {
    return false;
  }
  const auto other = step.receives() ? receive(bound, io, {}) : workspace_.read(bound.other, 1);
  if (other) {
    const Bytes own = workspace_.read(bound.from);
    custom.load(arithmetic_.processor, step.other_first ? *other : own,
                step.other_first ? own : *other);
    if (!step.receives() || io.release(step.peer)) {
      custom_segment_ = bound.range.segment;
      custom.phase = CustomOperands::Phase::loaded;
    }
  }
  return false;
}

}  // namespace antiphon
