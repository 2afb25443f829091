#include "runtime/futures/waiter.hpp"

#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/futures/this_thread.hpp"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

namespace antiphon::detail {
namespace {

/// A wait inside a continuation runs further continuations on the same stack, up to this depth.
constexpr int max_nesting = 64;
/// How often a sleeping waiter retries starting a completion thread that could not be started.
constexpr std::chrono::seconds sleep_slice{1};

/// Guards every continuation's `blocked_on_`, so that the last wait of a cycle sees all the others.
/// While it is locked no such wait can end, and so each `blocked_on_` stays valid.
std::mutex blocking_mutex;

[[noreturn]] void throw_deadlock(const char* reason) {
  std::rethrow_exception(make_failure(ErrorCode::deadlock, "Future::wait", reason));
}

/// Calls `visit(state, upstream)` for `target`, and then for each state that a call adds to
/// `upstream`. Skips the states that are ready.
template <class Visit>
void walk_upstream(const std::shared_ptr<State>& target, Visit visit) {
  Continuation::Inputs upstream;
  if (!target->ready()) {
    visit(target, upstream);
  }
  while (!upstream.empty()) {
    const auto next = std::move(upstream.back());
    upstream.pop_back();
    if (!next->ready()) {
      visit(next, upstream);
    }
  }
}

}  // namespace

/// Records that the continuation which is running on this thread, if any, is blocked on a state.
class Waiter::BlockedContinuation {
 public:
  /// Throws `ErrorCode::deadlock` if `awaited` depends on that continuation.
  explicit BlockedContinuation(State& awaited) {
    if (running_ == nullptr) {
      return;
    }
    Continuation& blocked = running_->continuation;
    const std::scoped_lock lock(blocking_mutex);
    if (pending_upstream(awaited, /*for_deadlock_check=*/true).contains(unowned(blocked.output_))) {
      throw_deadlock(
          "a continuation is waiting for a future that cannot complete until it returns");
    }
    blocked.blocked_on_ = &awaited;
    const std::scoped_lock continuation_lock(blocked.mutex_);
    blocks_executor_ = blocks_executor_ || (blocked.waiter_ && blocked.waiter_->blocks_executor_);
  }
  BlockedContinuation(const BlockedContinuation&) = delete;
  BlockedContinuation& operator=(const BlockedContinuation&) = delete;
  ~BlockedContinuation() {
    if (running_ != nullptr) {
      const std::scoped_lock lock(blocking_mutex);
      running_->continuation.blocked_on_ = nullptr;
    }
  }

  /// Whether this thread belongs to an executor, or an executor's thread waits for this one.
  [[nodiscard]] bool blocks_executor() const noexcept { return blocks_executor_; }
  [[nodiscard]] int depth() const noexcept { return running_ != nullptr ? running_->depth : 0; }

 private:
  RunningContinuation* running_ = RunningContinuation::innermost;
  bool blocks_executor_ = is_on_executor;
};

void Waiter::wait_for_chain(State& state, bool runs_continuations, TimePoint deadline) try {
  const BlockedContinuation blocked(state);
  const auto waiter = std::make_shared<Waiter>(
      state.host(), runs_continuations && blocked.depth() < max_nesting, blocked.blocks_executor());
  if (!state.subscribe(waiter)) {
    return;
  }
  waiter->attach_upstream(unowned(state));
  try {
    waiter->run_until_ready(state, deadline);
  } catch (...) {
    waiter->detach(state);
    throw;
  }
  waiter->detach(state);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the caller falls back on `sleep`
}

void Waiter::sleep(State& state, TimePoint deadline) {
  const CompletionPool::Blocked blocked(/*indefinitely=*/deadline == TimePoint::max());
  Waiter waiter(state.host(), /*runs_continuations=*/false, /*blocks_executor=*/false);
  if (state.subscribe(unowned(waiter)) && !waiter.sleep_until_signalled(deadline) &&
      !state.unsubscribe(waiter)) {
    waiter.sleep_until_signalled(TimePoint::max());  // Another thread is about to notify `waiter`.
  }
}

void Waiter::cancel_operations_and_wait(State& state) {
  States operations = pending_upstream(state, /*for_deadlock_check=*/false);
  std::erase_if(operations, [](const auto& each) { return !each->is_operation(); });
  std::ranges::for_each(operations, &State::cancel);
  for (const auto& operation : operations) {
    // With a deadline, because a wait without one may be refused.
    while (!operation->wait_until(TimePoint::clock::now() + sleep_slice)) {
    }
  }
}

// The deadlock check follows blocked continuations too. It skips the inputs of `Trigger::any`,
// which can complete without any particular input.
Waiter::States Waiter::pending_upstream(State& target, bool for_deadlock_check) {
  States seen;
  walk_upstream(unowned(target),
                [&](const std::shared_ptr<State>& state, Continuation::Inputs& upstream) {
                  if (!seen.insert(state).second || state->producer_ == nullptr) {
                    return;
                  }
                  Continuation& producer = *state->producer_;
                  const std::scoped_lock lock(producer.mutex_);
                  if (!for_deadlock_check || producer.trigger_ != Continuation::Trigger::any) {
                    std::ranges::transform(producer.inputs_, std::back_inserter(upstream),
                                           &Continuation::Input::state);
                  }
                  if (for_deadlock_check && producer.blocked_on_ != nullptr) {
                    upstream.push_back(unowned(*producer.blocked_on_));
                  }
                });
  return seen;
}

void Waiter::attach_upstream(const std::shared_ptr<State>& target) noexcept {
  std::unique_lock lock(blocking_mutex, std::defer_lock);
  if (blocks_executor_) {
    lock.lock();  // `attach` then follows blocked continuations.
  }
  try {
    walk_upstream(target, [this](const auto& state, auto& upstream) { attach(state, upstream); });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The continuations that the walk did not reach run on a completion thread.
  }
}

void Waiter::attach(const std::shared_ptr<State>& state, Continuation::Inputs& upstream) {
  // A promise may be set by any task, unless its cancellation callback is to do that.
  bool may_need_executor = !state->host() && !state->is_stopping();
  if (state->is_operation()) {
    auto host = state->host();
    auto operation = state;
    const std::scoped_lock lock(mutex_);
    std::swap(host_, host);
    std::swap(operation_, operation);
  } else if (Continuation* const producer = state->producer_) {
    std::unique_lock lock(producer->mutex_);
    if (producer->waiter_.get() == this) {
      return;
    }
    const auto earlier_waiter = std::exchange(producer->waiter_, shared_from_this());
    if (producer->inputs_.size() > 1) {
      has_several_inputs_.store(true);
    }
    // A waiter does not run the inputs of `Trigger::any`: a slow loser would delay the result.
    if (producer->trigger_ != Continuation::Trigger::any || blocks_executor_) {
      std::ranges::transform(producer->inputs_, std::back_inserter(upstream),
                             &Continuation::Input::state);
    }
    if (blocks_executor_ && producer->blocked_on_ != nullptr) {
      upstream.push_back(unowned(*producer->blocked_on_));
    }
    may_need_executor = producer->executor_ && producer->phase_ != Continuation::Phase::running;
    const bool is_runnable = producer->phase_ == Continuation::Phase::runnable;
    lock.unlock();
    if (is_runnable && !may_need_executor) {
      offer(producer->shared_from_this());
    }
  }
  if (may_need_executor && blocks_executor_) {
    std::unique_lock lock(mutex_);
    may_deadlock_ = true;
    lock.unlock();
    notify();
  }
}

void Waiter::run_until_ready(const State& state, TimePoint deadline) {
  const bool is_timed = deadline != TimePoint::max();
  while (!is_timed || TimePoint::clock::now() < deadline) {
    std::unique_lock lock(mutex_);
    signalled_.store(false, std::memory_order_relaxed);
    if (state.ready()) {
      return;
    }
    if (may_deadlock_) {
      throw_deadlock(
          "a continuation on an executor must not wait for a Promise or for another continuation "
          "on an executor, since that could deadlock; return the future instead");
    }
    if (const auto continuation = std::exchange(accepted_, nullptr)) {
      lock.unlock();
      continuation->run_on(*this);
      continue;
    }
    const auto host = host_;
    const bool is_free = is_accepting_ && !has_several_inputs_.load() && !is_in_continuation();
    const auto awaited = is_free ? operation_ : nullptr;
    lock.unlock();
    if (host) {
      host->drive(signalled_, deadline, awaited.get());
    }
    if (!signalled_.load(std::memory_order_acquire)) {
      const CompletionPool::Blocked blocked(/*indefinitely=*/!is_timed);
      sleep_until_signalled(deadline);
    }
  }
}

bool Waiter::sleep_until_signalled(TimePoint deadline) {
  std::unique_lock lock(mutex_);
  const auto host = host_;
  const auto is_signalled = [this] { return signalled_.load(std::memory_order_relaxed); };
  do {
    lock.unlock();
    CompletionPool::retry_starting_threads(host);
    lock.lock();
  } while (!wake_.wait_until(lock, std::min(deadline, TimePoint::clock::now() + sleep_slice),
                             is_signalled) &&
           TimePoint::clock::now() < deadline);
  return is_signalled();
}

bool Waiter::offer(std::shared_ptr<Continuation> continuation) noexcept {
  std::unique_lock lock(mutex_);
  if (!std::exchange(is_accepting_, false)) {
    return false;
  }
  accepted_ = std::move(continuation);
  signalled_.store(true, std::memory_order_release);
  lock.unlock();
  wake_.notify_one();
  return true;
}

void Waiter::accept_next() noexcept {
  const std::scoped_lock lock(mutex_);
  is_accepting_ = true;
}

void Waiter::notify() noexcept {
  // The lock is held to the end, since the waiter of `sleep` is destroyed as soon as it wakes.
  const std::scoped_lock lock(mutex_);
  signalled_.store(true, std::memory_order_release);
  wake_.notify_one();
}

void Waiter::detach(State& state) noexcept {
  state.unsubscribe(*this);
  std::unique_lock lock(mutex_);
  is_accepting_ = false;
  const auto continuation = std::exchange(accepted_, nullptr);
  const auto operation = std::move(operation_);
  lock.unlock();
  if (continuation) {
    continuation->submit_to_pool(std::unique_lock(continuation->mutex_));
  }
}

}  // namespace antiphon::detail
