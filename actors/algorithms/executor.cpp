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
      bypasses_cache_(algorithm_ != Algorithm::latency && should_bypass_cache(operands, steps_)) {
  restart();
}

// Its helpers are small, and calling them would be half of what a small step costs.
[[gnu::flatten]] Progress ScheduleExecutor::advance(StepIo& io) {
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
      const Range range = workspace_.range_of(step, cursor.segment);
      if (can_skip(step, range) || perform(step, range, io)) {
        blocked_cursors = 0;
        moved_bytes += cache_line_bytes + (range.count * arithmetic_.bytes(Form::element));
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

bool ScheduleExecutor::perform(const Step& step, const Range& range, StepIo& io) {
  if (step.sends()) {
    return perform_send(step, range, io);
  }
  if (arithmetic_.custom != nullptr && range.count > 0 &&
      (step.action == Action::reduce || step.action == Action::combine)) {
    return perform_custom(step, range, io);
  }
  if (step.receives()) {
    return perform_receive(step, range, io);
  }
  perform_locally(step, range);
  return true;
}

bool ScheduleExecutor::perform_send(const Step& step, const Range& range, StepIo& io) {
  if (!refilled_.empty()) {
    return io.send(step.peer, range.segment, std::exchange(refilled_, {}), /*is_stable=*/false);
  }
  const bool has_data = step.action == Action::send && range.count > 0;
  const Bytes in_place = has_data ? workspace_.in_place(step.from, range) : Bytes();
  if (!has_data || !in_place.empty()) {
    return io.send(step.peer, range.segment, in_place, /*is_stable=*/true);
  }
  // Strided data is packed only when it can be sent.
  return io.has_room(step.peer, range.count * arithmetic_.bytes(form_of(step.from.space))) &&
         io.send(step.peer, range.segment, workspace_.read(step.from, range), /*is_stable=*/false);
}

std::optional<Bytes> ScheduleExecutor::receive(const Step& step, const Range& range, StepIo& io,
                                               MutableBytes place) const {
  const auto theirs = io.receive(step.peer, range.segment, place);
  const std::size_t unit_bytes =
      step.action == Action::wait_for_signal ? 0 : arithmetic_.bytes(form_of(step.other.space));
  if (theirs && theirs->size() != range.count * unit_bytes) [[unlikely]] {
    throw Error(ErrorCode::system, "", "a peer sent a piece of the wrong size");
  }
  return theirs;
}

bool ScheduleExecutor::perform_receive(const Step& step, const Range& range, StepIo& io) {
  const bool copies = step.action == Action::receive && range.count > 0;
  const auto theirs =
      receive(step, range, io, copies ? workspace_.in_place(step.to, range) : MutableBytes());
  if (!theirs) {
    return false;
  }
  if (theirs->empty()) {
    // A signal, or a frame that only the signature check needs.
  } else if (copies) {
    copy(step.to, range, *theirs);
  } else if (step.action == Action::receive_and_finish) {
    finish(step.to, range, *theirs, step.other.space);
  } else if (!is_pairwise_exchange_ || !combine_and_refill(step, range, io)) {
    combine(step, range, *theirs);
  }
  return io.release(step.peer);
}

// Overwrites each cache line of the peer's data with this cursor's next segment, just after reading
// it. So a line moves between the cores once, rather than once to be read and once to be written.
// That halves the time (`antiphon-bench --ops all_reduce --sizes 1M`). Returns false if it is not
// possible.
[[gnu::noinline]] bool ScheduleExecutor::combine_and_refill(const Step& step, const Range& range,
                                                            StepIo& io) {
  const Step& send = steps_.front();
  const Range later = workspace_.range_of(send, range.segment + workspace_.window());
  const bool divides = arithmetic_.scaling.divisor != 1;
  if (later.count != range.count ||
      (divides && arithmetic_.bytes(Form::partial) != arithmetic_.bytes(Form::element))) {
    return false;
  }
  const MutableBytes theirs = io.reusable(step.peer);
  const Bytes next = workspace_.in_place(send.from, later);
  if (theirs.empty() || next.empty()) {
    return false;
  }
  const Bytes own = workspace_.read(step.from, range);
  workspace_.write(step.to, range, [&](MutableBytes to) {
    arithmetic_.kernel->combine_and_refill(to.data(), own.data(), theirs.data(), next.data(),
                                           range.count, arithmetic_.scaling.scale);
    if (divides) {
      arithmetic_.finish(to.data(), {to.data(), Form::partial}, range.count);
    }
  });
  refilled_ = theirs;
  return true;
}

[[gnu::noinline]] void ScheduleExecutor::perform_locally(const Step& step, const Range& range) {
  const Kernel* const kernel = arithmetic_.kernel;
  if (step.action == Action::combine) {
    combine(step, range, workspace_.read(step.other, range, 1));
  } else if (step.action == Action::fill) {
    if (kernel != nullptr) {
      workspace_.write(step.to, range, [&](MutableBytes to) {
        arithmetic_.fill_with_identity(to, workspace_.segments() * to.size() > cached_bytes);
      });
    }
  } else if (const Bytes from = workspace_.read(step.from, range); step.action == Action::finish) {
    finish(step.to, range, from, step.from.space);
  } else if (step.action == Action::copy || kernel == nullptr) {
    copy(step.to, range, from);
  } else {
    workspace_.write(step.to, range, [&](MutableBytes to) {
      arithmetic_.prepare(to.data(), from.data(), range.count);
    });
  }
}

void ScheduleExecutor::finish(Place to, const Range& range, Bytes from, Space space) {
  if (arithmetic_.kernel == nullptr) {
    copy(to, range, from);
    return;
  }
  workspace_.write(to, range, [&](MutableBytes target) {
    arithmetic_.finish(target.data(), {from.data(), form_of(space)}, range.count);
  });
}

void ScheduleExecutor::copy(Place to, const Range& range, Bytes from) {
  if (bypasses_cache_ && to.space == Space::output) {
    if (const MutableBytes target = workspace_.in_place(to, range);
        !target.empty() && target.data() != from.data()) {
      copy_non_temporal(target.data(), from);
      return;
    }
  }
  workspace_.write(to, range,
                   [&](MutableBytes target) { arithmetic_.processor.copy(target.data(), from); });
}

// The kernels are commutative, so the order of the operands does not matter here.
void ScheduleExecutor::combine(const Step& step, const Range& range, Bytes other) {
  const Bytes own = workspace_.read(step.from, range);
  const auto combine_into = [&](Form form, MutableBytes to) {
    arithmetic_.combine({to.data(), form}, {own.data(), form_of(step.from.space)},
                        {other.data(), form_of(step.other.space)}, range.count);
  };
  workspace_.write(step.to, range, [&](MutableBytes to) {
    if (step.to.space == Space::partial || arithmetic_.scaling.divisor == 1) {
      combine_into(form_of(step.to.space), to);
      return;
    }
    // An average is divided before it is rounded to the element's type.
    const std::size_t sum_bytes = range.count * arithmetic_.bytes(Form::partial);
    const MutableBytes sum =
        sum_bytes == to.size() ? to : undivided_sum_.get(arithmetic_.processor, sum_bytes);
    combine_into(Form::partial, sum);
    arithmetic_.finish(to.data(), {sum.data(), Form::partial}, range.count);
  });
}

// The first call for a step loads the operands, and a later call takes the function's result.
[[gnu::noinline]] bool ScheduleExecutor::perform_custom(const Step& step, const Range& range,
                                                        StepIo& io) {
  CustomOperands& custom = *arithmetic_.custom;
  if (custom_segment_) {
    if (custom_segment_ != range.segment || custom.phase != CustomOperands::Phase::reduced) {
      return false;
    }
    copy(step.to, range, custom.left);
    custom.phase = CustomOperands::Phase::empty;
    custom_segment_.reset();
    return true;
  }
  const auto other =
      step.receives() ? receive(step, range, io, {}) : workspace_.read(step.other, range, 1);
  if (other) {
    const Bytes own = workspace_.read(step.from, range);
    custom.load(arithmetic_.processor, step.other_first ? *other : own,
                step.other_first ? own : *other);
    if (!step.receives() || io.release(step.peer)) {
      custom_segment_ = range.segment;
      custom.phase = CustomOperands::Phase::loaded;
    }
  }
  return false;
}

}  // namespace antiphon
