#include "actors/collectives/execution.hpp"

#include "actors/protocol/frames.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <algorithm>
#include <utility>

namespace antiphon {

namespace {

/// Whether the output is large, on the host, and neither read before it is written nor after.
bool streams_output(const Operands& operands, const Schedule& steps) noexcept {
  const auto passes_on = [](const Step& step) {
    return step.action == Action::send && step.from.space == Space::output;
  };
  return is_best_streamed(operands.output.memory.size()) && !operands.is_staged &&
         !operands.in_place && std::ranges::none_of(steps, passes_on);
}

/// Whether all that `steps` do is to send one peer some input, and to reduce the peer's.
bool only_swaps(const Schedule& steps) noexcept {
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

Execution::Execution(const Operands& operands, Arithmetic arithmetic, const Plan& plan,
                     std::weak_ptr<Job> job)
    : steps_(plan.script.steps),
      arithmetic_(std::move(arithmetic)),
      workspace_(operands, arithmetic_, plan),
      algorithm_(plan.algorithm),
      only_swaps_(plan.algorithm == Algorithm::bandwidth && only_swaps(steps_)),
      streams_output_(streams_output(operands, steps_)),
      job_(std::move(job)) {
  for (std::size_t index = 0; index < workspace_.window(); ++index) {
    cursors_[index].segment = index;
  }
}

Progress Execution::advance(Wire& wire) {
  if (steps_.empty()) {
    return Progress::done;
  }
  const DefaultFloatMode float_mode;
  const std::size_t segments = workspace_.segments();
  const std::size_t window = workspace_.window();
  std::size_t moved = 0;
  for (std::size_t blocked = 0; finished_ < segments;) {
    Cursor& cursor = cursors_[next_cursor_];
    if (cursor.segment < segments) {
      const Step& step = steps_[cursor.step];
      const Range range = workspace_.range_of(step, cursor.segment);
      if (moved >= slice_bytes && refilled_.empty()) {
        return Progress::yielded;
      }
      if (is_needless(step, range) || perform(step, range, wire)) {
        blocked = 0;
        moved += cache_line_bytes + (range.count * arithmetic_.bytes(Form::element));
        if (++cursor.step == steps_.size()) {
          cursor = {cursor.segment + window, 0};
          ++finished_;
        }
        continue;
      }
    }
    next_cursor_ = next_cursor_ + 1 < window ? next_cursor_ + 1 : 0;
    if (++blocked == window) {
      return Progress::blocked;
    }
  }
  return Progress::done;
}

std::optional<int> Execution::awaited_rank() const noexcept {
  const Cursor oldest =
      std::ranges::min(std::span(cursors_).first(workspace_.window()), {}, &Cursor::segment);
  if (on_errand_ || oldest.segment >= workspace_.segments() || steps_.empty() ||
      steps_[oldest.step].peer < 0) {
    return std::nullopt;
  }
  return steps_[oldest.step].peer;
}

bool Execution::is_needless(const Step& step, const Range& range) const noexcept {
  if (range.count == 0) {
    return algorithm_ != Algorithm::latency || step.peer < 0;  // An agreement needs every frame.
  }
  // A receipt that ends no loan only makes room for a later segment.
  return (step.action == Action::signal || step.action == Action::await) &&
         algorithm_ == Algorithm::bandwidth &&
         workspace_.range_of(step, range.segment + workspace_.window()).count == 0;
}

bool Execution::perform(const Step& step, const Range& range, Wire& wire) {
  if (!refilled_.empty()) {
    return wire.send(step.peer, range.segment, std::exchange(refilled_, {}), /*stays=*/false);
  }
  if (step.sends()) {
    const bool has_data = step.action == Action::send && range.count > 0;
    const Bytes in_place = has_data ? workspace_.in_place(step.from, range) : Bytes();
    if (!has_data || !in_place.empty()) {
      return wire.send(step.peer, range.segment, in_place, /*stays=*/true);
    }
    // Scattered data is gathered only when it can go.
    return wire.has_room(step.peer, range.count * arithmetic_.bytes(form_of(step.from.space))) &&
           wire.send(step.peer, range.segment, workspace_.read(step.from, range), /*stays=*/false);
  }
  if (arithmetic_.with_errand && range.count > 0 &&
      (step.action == Action::reduce || step.action == Action::combine)) {
    return combine_by_errand(step, range, wire);
  }
  if (step.receives()) {
    return take_in(step, range, wire);
  }
  perform_locally(step, range);
  return true;
}

std::optional<Bytes> Execution::receive(const Step& step, const Range& range, Wire& wire,
                                        MutableBytes place) const {
  const auto theirs = wire.receive(step.peer, range.segment, place);
  const std::size_t unit =
      step.action == Action::await ? 0 : arithmetic_.bytes(form_of(step.other.space));
  expect(!theirs || theirs->size() == range.count * unit, "a peer sent a piece of the wrong size");
  return theirs;
}

bool Execution::take_in(const Step& step, const Range& range, Wire& wire) {
  const bool copies = step.action == Action::receive && range.count > 0;
  const auto theirs =
      receive(step, range, wire, copies ? workspace_.in_place(step.to, range) : MutableBytes());
  if (!theirs) {
    return false;
  }
  if (theirs->empty()) {
    // A signal, or a frame that only the agreement needs.
  } else if (copies) {
    copy(step.to, range, *theirs);
  } else if (step.action == Action::adopt) {
    finish(step.to, range, *theirs, step.other.space);
  } else if (!only_swaps_ || !combine_and_refill(step, range, wire)) {
    combine(step, range, *theirs);
  }
  return wire.release(step.peer);
}

// Each line of the peer's data is overwritten, with this cursor's next segment, just as it has been
// read. So it moves between the cores once, not once to be read and again to be written: that
// halves the time (`antiphon-bench --ops all_reduce --sizes 1M`). Returns false if it cannot be
// done.
bool Execution::combine_and_refill(const Step& step, const Range& range, Wire& wire) {
  const Step& send = steps_.front();
  const Range later = workspace_.range_of(send, range.segment + workspace_.window());
  const bool divides = arithmetic_.scaling.divisor != 1;
  if (later.count != range.count ||
      (divides && arithmetic_.bytes(Form::partial) != arithmetic_.bytes(Form::element))) {
    return false;
  }
  const MutableBytes theirs = wire.reusable(step.peer);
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

void Execution::perform_locally(const Step& step, const Range& range) {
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

void Execution::finish(Place to, const Range& range, Bytes from, Space space) {
  if (arithmetic_.kernel == nullptr) {
    copy(to, range, from);
    return;
  }
  workspace_.write(to, range, [&](MutableBytes target) {
    arithmetic_.finish(target.data(), {from.data(), form_of(space)}, range.count);
  });
}

void Execution::copy(Place to, const Range& range, Bytes from) {
  if (streams_output_ && to.space == Space::output) {
    if (const MutableBytes target = workspace_.in_place(to, range);
        !target.empty() && target.data() != from.data()) {
      stream_bytes(target.data(), from);
      return;
    }
  }
  workspace_.write(to, range,
                   [&](MutableBytes target) { arithmetic_.processor.copy(target.data(), from); });
}

// The kernels are commutative, so the order of the operands does not matter here.
void Execution::combine(const Step& step, const Range& range, Bytes other) {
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
    const std::size_t wide = range.count * arithmetic_.bytes(Form::partial);
    const MutableBytes sum = wide == to.size() ? to : undivided_.get(arithmetic_.processor, wide);
    combine_into(Form::partial, sum);
    arithmetic_.finish(to.data(), {sum.data(), Form::partial}, range.count);
  });
}

// Is called twice or more for a step: to start the errand, and until it is back.
bool Execution::combine_by_errand(const Step& step, const Range& range, Wire& wire) {
  Errand& errand = *arithmetic_.with_errand->errand;
  if (on_errand_) {
    const auto result = on_errand_ == range.segment ? errand.result() : std::nullopt;
    if (result) {
      copy(step.to, range, *result);
      on_errand_.reset();
    }
    return result.has_value();
  }
  const auto other =
      step.receives() ? receive(step, range, wire, {}) : workspace_.read(step.other, range, 1);
  if (other) {
    const Bytes own = workspace_.read(step.from, range);
    errand.load(arithmetic_.processor, step.other_first ? *other : own,
                step.other_first ? own : *other);
    if (!step.receives() || wire.release(step.peer)) {
      on_errand_ = range.segment;
      errand.start(arithmetic_.with_errand, job_);
    }
  }
  return false;
}

}  // namespace antiphon
