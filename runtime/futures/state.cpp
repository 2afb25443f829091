#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/state.hpp>

#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/futures/this_thread.hpp"
#include "runtime/futures/unhandled.hpp"
#include "runtime/futures/waiter.hpp"
#include "runtime/system/out_of_memory.hpp"

#include <new>

namespace antiphon::detail {

State::~State() {
  if (exception_ && !observed_.load(std::memory_order_relaxed)) {
    warn_of_unhandled(exception_, host_.get());
  }
}

bool State::poll() {
  if (!ready() && host_) {
    host_->poll();
  }
  if (!ready() && !is_operation()) {
    CompletionPool::retry_starting_threads(host_);
  }
  return ready();
}

bool State::wait_until(TimePoint deadline) {
  if (ready()) {
    note_wait_on_ready_future();
  } else if (deadline == TimePoint::max()) {
    block(/*runs_user_code=*/false);
  } else {
    sleep_until(deadline, /*runs_user_code=*/false);
  }
  return ready();
}

bool State::run_until(TimePoint deadline) {
  ready() ? note_wait_on_ready_future() : block(/*runs_user_code=*/true, deadline);
  return ready();
}

// A wait inside a continuation does not count, since its thread may not come back to the loop.
void State::note_wait_on_ready_future() const noexcept {
  if (host_ && !is_in_continuation()) {
    host_->note_wait_on_ready_future();
  }
}

void State::block(bool runs_user_code, TimePoint deadline) {
  try {
    if (!is_operation()) {
      Waiter::wait_for_chain(*this, runs_user_code, deadline);
    }
    sleep_until(deadline, runs_user_code);
  } catch (const Error&) {
    // The caller is about to unwind, and may free the operations' buffers.
    Waiter::cancel_operations_and_wait(*this);
    throw;
  }
}

void State::sleep_until(TimePoint deadline, bool runs_user_code) {
  if (!ready() && host_) {
    host_->drive(ready_, deadline, runs_user_code && !is_in_continuation() ? this : nullptr);
  }
  if (!ready()) {
    Waiter::sleep(*this, deadline);
  }
}

void State::cancel(const std::shared_ptr<State>& state) {
  Continuation::cancel_upstream(state, Continuation::Cancellation::cancel);
}

void State::cancel_and_requeue(const std::shared_ptr<State>& state) {
  Continuation::cancel_upstream(state, Continuation::Cancellation::cancel_and_requeue);
}

void State::cancel_and_wait(const std::shared_ptr<State>& state) noexcept {
  // The caller may be an executor's thread. If the chain might need that thread, the wait is then
  // refused, which ends it as soon as the operations have completed.
  const FlagScope on_executor(is_on_executor, true);
  try {
    cancel_and_requeue(state);
    state->wait_until(TimePoint::max());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above
  }
}

void State::notify_listeners() noexcept {
  std::unique_lock lock(listeners_mutex_);
  OwningList<Listener> listeners = std::move(listeners_);
  lock.unlock();
  const FlagScope notifying(is_notifying_listeners, true);
  while (const auto listener = listeners.pop_front()) {
    listener->notify();
  }
}

bool State::subscribe(std::shared_ptr<Listener> listener) noexcept {
  if (ready()) {
    return false;
  }
  const std::scoped_lock lock(listeners_mutex_);
  has_subscribers_.store(true);
  if (ready_.load()) {
    return false;
  }
  listeners_.push_back(std::move(listener));
  return true;
}

bool State::unsubscribe(Listener& listener) noexcept {
  const std::scoped_lock lock(listeners_mutex_);
  // An empty list may mean that `notify_listeners` has taken the listeners, and is using them.
  return !listeners_.empty() && listeners_.remove(listener) != nullptr;
}

void throw_misuse(const char* operation, const char* reason) {
  throw Error(ErrorCode::invalid_argument, operation, reason);
}

std::exception_ptr make_failure(ErrorCode code, const char* operation, const char* reason) noexcept
    try {
  return std::make_exception_ptr(Error(code, operation, reason));
} catch (const std::bad_alloc&) {
  return out_of_memory_error();
}

}  // namespace antiphon::detail
