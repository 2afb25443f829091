#include "work.hpp"

#include <ATen/record_function.h>

namespace antiphon::torch_backend {

// Passes a title only while a profiler runs, since c10d does extra work for any work with a title.
Work::Work(Description description, TensorArguments tensors)
    : c10d::Work(description.rank, description.type,
                 at::hasCallbacks() ? description.title : nullptr,
                 at::hasCallbacks() ? std::optional(description.results) : std::nullopt),
      timeout_(description.timeout),
      operation_(std::make_shared<Operation>(description.type, description.title,
                                             std::move(description.results), std::move(tensors),
                                             std::move(description.group))) {
  operation_->end_profile = std::exchange(recordFunctionEndCallback_, nullptr);
}

Work::~Work() {
  const StatePointer& state = operation_->state();
  if (!state) {
    return;
  }
  if (was_wait_abandoned_ && operation_->is_receive() && !operation_->has_torch_future()) {
    detail::State::cancel_and_wait(state);
    state->requeue_message(nullptr);  // The message may have come since the wait.
  } else if (!state->ready()) {
    if (is_stream_ordered_ && !operation_->has_torch_future()) {
      operation_->results.clear();
    }
    operation_->complete_in_background();
  }
}

const std::shared_ptr<Sequence>& Work::callback_sequence() {
  if (!callback_sequence_ && operation_->sequence) {
    callback_sequence_ = operation_->sequence->for_callbacks(operation_->number);
  }
  return callback_sequence_;
}

bool Work::wait_until(TimePoint deadline) const {
  was_wait_abandoned_.store(true, std::memory_order_relaxed);  // It stays set after Ctrl-C.
  const bool is_ready = wait_interruptibly(*operation_->state(), deadline);
  was_wait_abandoned_.store(!is_ready, std::memory_order_relaxed);
  return is_ready;
}

TimePoint Work::default_deadline() const {
  return c10d::isP2POp(opType_) ? Timeout(timeout_).after(TimePoint::clock::now())
                                : TimePoint::max();
}

void Work::wait_or_cancel(TimePoint deadline) const {
  if (wait_until(deadline)) {
    return;
  }
  detail::State& state = *operation_->state();
  detail::State::cancel(operation_->state());
  wait_until(TimePoint::max());
  if (!state.failed()) {
    return;
  }
  if (const Error cause = Error::from(state.exception()); cause.code() == ErrorCode::cancelled) {
    operation_->take_failure();
    const std::chrono::duration<double> waited = timeout_;
    std::rethrow_exception(
        operation_->as_torch_error(Error(ErrorCode::timeout, "",
                                         c10::str("the wait has timed out after ", waited.count(),
                                                  " s, so the call ", cause.reason()))));
  }
}

void Work::throw_failure() const {
  if (const auto failure = operation_->take_failure()) {
    std::rethrow_exception(failure);
  }
}

bool Work::isCompleted() {
  const bool is_ready = operation_->state()->poll();
  if (is_ready) {
    was_wait_abandoned_.store(false, std::memory_order_relaxed);
    operation_->complete();
  }
  return is_ready;
}

// The flight recorder of torch 2.15 calls this, so it must not suppress the warning about an
// unseen failure.
bool Work::isSuccess() const { return !operation_->state()->ready() || !operation_->complete(); }

std::exception_ptr Work::exception() const {
  if (!operation_->state()->ready()) {
    return nullptr;
  }
  was_wait_abandoned_.store(false, std::memory_order_relaxed);
  return operation_->take_failure();
}

int Work::sourceRank() const {
  TORCH_CHECK(operation_->is_receive(), "antiphon: only a receive has a source");
  wait_or_cancel(default_deadline());
  throw_failure();
  return operation_->source();
}

TensorList Work::result() {
  const bool is_completed = isCompleted();
  TORCH_CHECK(is_completed || operation_->tensors.device().is_cuda(),
              "antiphon: the work has not completed; wait for it first");
  if (is_completed) {
    throw_failure();
  }
  return operation_->results;
}

bool Work::wait(std::chrono::milliseconds timeout) {
  const TimePoint deadline =
      timeout == kNoTimeout ? default_deadline() : Timeout(timeout).after(TimePoint::clock::now());
  was_wait_abandoned_.store(true, std::memory_order_relaxed);  // It stays set after Ctrl-C.
  if (timeout == kNoTimeout && operation_->order_current_stream(deadline)) {
    was_wait_abandoned_.store(false, std::memory_order_relaxed);
    is_stream_ordered_ = true;
    c10d::Work::synchronize();
    return true;
  }
  if (timeout == kNoTimeout) {
    wait_or_cancel(deadline);
  } else if (!wait_until(deadline)) {
    if (operation_->sequence) {
      note_abandoned_wait();
    }
    std::rethrow_exception(
        operation_->as_torch_error(Error(ErrorCode::cancelled, "",
                                         c10::str("the wait has timed out after ", timeout.count(),
                                                  " ms, but the operation is still pending"))));
  }
  throw_failure();
  // Removes the work from the registry of torch's functional collectives.
  c10d::Work::synchronize();
  return true;
}

void Work::synchronize() {
  if (operation_->tensors.device().is_cuda()) {
    wait(kNoTimeout);
  }
}

void Work::abort() { detail::State::cancel(operation_->state()); }

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() { return operation_->torch_future(); }

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
  return operation_->result_future();
}

float Work::getDuration() const {
  const std::optional<TimePoint::duration> duration = operation_->duration();
  TORCH_CHECK(duration,
              "antiphon: a work has a duration once it has completed, if "
              "_enable_collectives_timing() was called before it");
  return std::chrono::duration<float, std::milli>(*duration).count();
}

}  // namespace antiphon::torch_backend
