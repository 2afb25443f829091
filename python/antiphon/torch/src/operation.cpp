#include "operation.hpp"

#include <antiphon/detail/binding.hpp>

#include "waiting.hpp"

#include <c10/core/StreamGuard.h>

namespace antiphon::torch_backend {

namespace {

std::atomic<std::uint64_t> completion_keys = 0;

c10::IValue work_result(bool has_failed, ErrorCode code) {
  using enum c10d::WorkResult;
  return static_cast<std::int64_t>(!has_failed                  ? SUCCESS
                                   : code == ErrorCode::timeout ? TIMEOUT
                                                                : COMM_ERROR);
}

}  // namespace

Operation::Operation(c10d::OpType kind, const char* name, TensorList outputs,
                     TensorArguments borrowed, std::shared_ptr<GroupStatus> group)
    : type(kind),
      title(name),
      results(std::move(outputs)),
      tensors(std::move(borrowed)),
      group_status_(std::move(group)) {
  if (group_status_->hooks->is_timing) {
    issued_ = WorkTime::clock::now();
  }
  if (!group_status_->hooks->on_success.empty()) {
    completion_key_ = ++completion_keys;
  }
}

Operation::~Operation() {
  if (!state_ || !state_->ready()) {
    return;
  }
  report();
  if (is_failure_shown_) {
    return;
  }
  // The library logs the failure of a state that is destroyed unread. `state_` has been read, so
  // the failure is put into a new state.
  if (const std::exception_ptr& failure = state_->exception() ? state_->exception() : failure_) {
    detail::State unread(state_->host());
    unread.settle(failure);
  }
}

void Operation::attach(const Future<void>& future) { observe(detail::Access::state(future)); }

void Operation::attach(Future<Status> future) {
  status_ = std::move(future);
  observe(detail::Access::state(status_));
}

void Operation::observe(StatePointer state) {
  state_ = std::move(state);
  if (tensors.device().is_cuda() && detail::is_captured(*state_)) {
    finish();  // Its copies must be captured too, and so on this thread.
    if (!failure_) {
      group_status_->watchdog->watch_graphs();
    }
  }
  if (end_profile || issued_ || tensors.has_copies_to_write_back()) {
    complete_in_background();
  }
}

void Operation::finish() {
  if (is_finished_) {
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (is_finished_) {
    return;
  }
  try {
    if (state_->exception()) {
      std::rethrow_exception(state_->exception());
    }
    tensors.copy_back(detail::is_captured(*state_));
  } catch (const std::exception&) {
    const Error error = Error::from(std::current_exception());
    failure_ = as_torch_error(error);
    failure_code_ = error.code();
  }
  if (issued_) {
    ended_ = WorkTime::clock::now();
  }
  if (end_profile) {
    end_profile();
  }
  is_finished_ = true;
}

bool Operation::is_finished() const noexcept {
  if (!state_->ready() || (predecessors && !predecessors->ready())) {
    return false;
  }
  return is_finished_ || !tensors.has_copies_to_write_back() || state_->exception();
}

std::exception_ptr Operation::as_torch_error(const Error& error) const {
  const bool is_from_callback = sequence && sequence->main != sequence.get();
  const char* const note = is_from_callback ? "; a future's callback made this call" : "";
  return torch_backend::as_torch_error(group_status_->name, title,
                                       Error(error.code(), "", error.reason() + note));
}

c10d::ErrorType Operation::group_error() const noexcept {
  using enum c10d::ErrorType;
  switch (failure_code_) {
    case ErrorCode::aborted: return REMOTE_ERROR;  // An abort on this rank has set the error first.
    case ErrorCode::peer_lost:
    case ErrorCode::excluded: return COMM_ERROR;
    case ErrorCode::invalid_argument:
    case ErrorCode::shutdown: return SUCCESS;
    case ErrorCode::timeout: return sequence ? TIMEOUT : SUCCESS;
    default: return sequence ? COMM_ERROR : SUCCESS;
  }
}

void Operation::report() {
  if (is_reported_) {
    return;
  }
  finish();
  std::unique_lock lock(mutex_);
  if (is_reported_) {
    return;
  }
  is_reported_.store(true, std::memory_order_release);
  const auto future = result_future_;
  lock.unlock();

  GroupHooks& hooks = *group_status_->hooks;
  if (failure_ && group_error() != c10d::ErrorType::SUCCESS &&
      group_status_->set_first_error(group_error())) {
    without_gil([&hooks] { hooks.on_first_error.run(); });
  }
  if (!failure_ && completion_key_ != 0) {
    hooks.on_success.run(completion_key_);
  }
  if (!failure_ && issued_) {
    hooks.on_timed_success.run({type, number, *issued_, ended_, ended_ - *issued_});
  }
  if (future) {
    future->markCompleted(work_result(failure_ != nullptr, failure_code_));
  }
}

void Operation::report_unless_in_background() {
  if (state_->ready() && !is_in_background_) {
    report();
  }
}

c10::intrusive_ptr<c10::ivalue::Future> Operation::result_future() {
  const std::scoped_lock lock(mutex_);
  if (!result_future_) {
    result_future_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
    if (is_reported_) {
      result_future_->markCompleted(work_result(failure_ != nullptr, failure_code_));
    }
  }
  return result_future_;
}

std::optional<TimePoint::duration> Operation::duration() const {
  return issued_ && is_finished_ ? std::optional(ended_ - *issued_) : std::nullopt;
}

std::exception_ptr Operation::complete() {
  report();
  for (const auto& each : earlier) {
    if (const auto other = each.lock(); other && other->state_->ready()) {
      other->finish();
      if (other->has_torch_future_ && !is_exiting()) {
        other->torch_future_->wait();  // Another thread completes it, and runs its callbacks.
      }
    }
  }
  if (has_torch_future_) {
    if (!claim_future()) {
      if (!torch_future_->completed()) {
        torch_future_->wait();
      }
    } else if (failure_) {
      is_failure_shown_ = true;
      torch_future_->setError(failure_);
    } else {
      torch_future_->markCompleted(results);
    }
  }
  return failure_;
}

// The mutex is not held while the future completes, since its callbacks may use the work.
bool Operation::claim_future() {
  const std::scoped_lock lock(mutex_);
  return !std::exchange(is_marked_, true);
}

void Operation::complete_in_background() {
  if (is_in_background_.exchange(true)) {
    return;
  }
  const auto task = [self = shared_from_this()] {
    mark_completion_thread();
    // The shutdown at exit fails every pending operation. A daemon thread that waits for torch's
    // future must stay asleep then, for the reason that `wait_interruptibly` gives.
    if (!is_exiting() || !self->state_->exception()) {
      self->complete();
    }
  };
  static_cast<void>(when_ready({state_}, task));
}

bool Operation::is_complete() const noexcept {
  return is_finished() && (!has_torch_future_ || torch_future_->completed());
}

std::exception_ptr Operation::take_failure() {
  std::exception_ptr failure = complete();
  if (failure) {
    is_failure_shown_ = true;
  }
  return failure;
}

bool Operation::can_order_streams() const noexcept {
  return tensors.device().is_cuda() && state_->gpu_call() != nullptr &&
         (detail::is_captured(*state_) ||
          (!tensors.has_copies_to_write_back() && !group_status_->watchdog->has_blocking_waits()));
}

bool Operation::order_current_stream(TimePoint deadline) {
  if (!can_order_streams()) {
    return false;
  }
  const StatePointer ordered =
      group_status_->watchdog->order_after({current_stream(tensors.device())}, state_, title);
  if (!wait_interruptibly(*ordered, deadline) || ordered->failed()) {
    return false;
  }
  group_status_->watchdog->note_ordered(state_);
  tensors.release(/*is_message=*/!sequence);
  return !state_->ready();
}

// Completing the future records an event on the current stream, for which its users' streams wait.
void Operation::complete_future_at_launch() {
  const c10::Device device = tensors.device();
  const c10::Stream stream =
      c10::impl::VirtualGuardImpl(c10::kCUDA).getStreamFromGlobalPool(device);
  const c10::StreamGuard on_stream(stream);
  future_order_ = group_status_->watchdog->order_after({current_stream(device)}, state_, title);
  const auto mark = [self = shared_from_this(), stream] {
    mark_completion_thread();
    if (!self->future_order_->failed() && self->claim_future()) {
      self->group_status_->watchdog->note_ordered(self->state_);
      const c10::StreamGuard on_same_stream(stream);
      self->torch_future_->markCompleted(self->results);
    }
  };
  static_cast<void>(when_ready({future_order_}, mark));
}

c10::intrusive_ptr<c10::ivalue::Future> Operation::torch_future() {
  {
    const std::scoped_lock lock(mutex_);
    if (!torch_future_) {
      const c10::Device device = tensors.device();
      torch_future_ = c10::make_intrusive<c10::ivalue::Future>(
          c10::ListType::ofTensors(),
          device.is_cuda() ? std::vector{device} : std::vector<c10::Device>());
      has_torch_future_ = true;
      if (can_order_streams() && !state_->ready()) {
        complete_future_at_launch();
      }
    }
  }
  if (state_->ready()) {
    order_current_stream(TimePoint::max());  // A captured collective may be on another stream.
  }
  state_->ready() ? static_cast<void>(complete()) : complete_in_background();
  return torch_future_;
}

}  // namespace antiphon::torch_backend
