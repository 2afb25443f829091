#pragma once

#include <antiphon/detail/state.hpp>
#include <antiphon/error.hpp>
#include <antiphon/future.hpp>

#include <atomic>
#include <concepts>
#include <exception>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>

namespace antiphon {

namespace detail {

/// Queues `task` for a completion thread.
ANTIPHON_API void run_on_completion_thread(std::shared_ptr<PoolTask> task) noexcept;

template <class T>
class PromiseState final : public ValueState<T> {
 public:
  /// Returns true to the first caller only, who must then settle the state.
  [[nodiscard]] bool claim() noexcept {
    const bool is_first = !claimed_.exchange(true);
    if (is_first && has_on_cancel_.load()) {
      exchange_on_cancel(nullptr);
    }
    return is_first;
  }

  /// Replaces the task that a cancellation runs.
  void set_on_cancel(std::shared_ptr<PoolTask> task) noexcept {
    exchange_on_cancel(std::move(task));
    has_on_cancel_.store(true);
    if (is_cancelled_.load()) {
      run_on_cancel();
    } else if (claimed_.load()) {
      exchange_on_cancel(nullptr);
    }
  }

  void fail_unless_claimed(ErrorCode code, const char* reason) {
    if (claim()) {
      this->settle(make_failure(code, "Promise", reason));
    }
  }

  /// Called when the promise is destroyed. If its future is gone too, no warning is logged.
  void break_promise(bool has_future) {
    if (!has_future && !this->ready()) {
      this->mark_observed();
    }
    fail_unless_claimed(ErrorCode::broken_promise, "dropped without a value");
  }

 private:
  void interrupt(const std::shared_ptr<State>& /*self*/) override {
    is_cancelled_.store(true);
    has_on_cancel_.load() ? run_on_cancel()
                          : fail_unless_claimed(ErrorCode::cancelled, "cancelled");
  }

  [[nodiscard]] bool is_stopping() const noexcept override { return is_cancelled_.load(); }

  std::shared_ptr<PoolTask> exchange_on_cancel(std::shared_ptr<PoolTask> task) noexcept {
    const std::scoped_lock lock(on_cancel_mutex_);
    return std::exchange(on_cancel_, std::move(task));
  }

  void run_on_cancel() noexcept {
    if (auto task = exchange_on_cancel(nullptr)) {
      run_on_completion_thread(std::move(task));
    }
  }

  std::atomic<bool> claimed_ = false;
  std::atomic<bool> is_cancelled_ = false;
  std::atomic<bool> has_on_cancel_ = false;
  std::mutex on_cancel_mutex_;
  std::shared_ptr<PoolTask> on_cancel_;
};

/// Runs a promise's cancellation callback. If the callback throws, the promise fails.
template <class T, class Function>
struct CancelTask final : PoolTask {
  CancelTask(std::weak_ptr<PromiseState<T>> state, Function function)
      : promise(std::move(state)), callback(std::move(function)) {}

  void run() noexcept override {
    try {
      callback();
    } catch (...) {
      if (const auto state = promise.lock(); state && state->claim()) {
        state->settle(std::current_exception());
      }
    }
  }

  std::weak_ptr<PromiseState<T>> promise;
  Function callback;
};

}  // namespace detail

/// Completes a future from your own code. The first result counts: once the promise has been set or
/// its future has been cancelled, the setters do nothing and return false. The setters are
/// thread-safe, and run no continuation themselves. A promise that is destroyed without a result
/// fails its future with `ErrorCode::broken_promise`.
template <class T = void>
class Promise {
 public:
  Promise() = default;
  Promise(const Promise&) = delete;
  Promise& operator=(const Promise&) = delete;
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&& other) noexcept {
    Promise taken = std::move(other);
    std::swap(state_, taken.state_);
    std::swap(retrieved_, taken.retrieved_);
    return *this;
  }
  ~Promise() {
    if (state_) {
      state_->break_promise(/*has_future=*/state_.use_count() > 1);
    }
  }

  /// Returns the future. A second call throws `ErrorCode::invalid_argument`.
  Future<T> get_future() {
    if (std::exchange(retrieved_, true)) {
      detail::throw_misuse("Promise", "its future has already been taken");
    }
    return detail::Access::make<T>(state());
  }

  template <class... Arguments>
    requires std::constructible_from<detail::Stored<T>, Arguments...>
  bool set_value(Arguments&&... arguments) {
    const auto shared = state();  // A thread that wakes up may destroy this promise.
    if (!shared->claim()) {
      return false;
    }
    std::exception_ptr failure;
    try {
      shared->store(std::forward<Arguments>(arguments)...);
    } catch (...) {
      failure = std::current_exception();
    }
    shared->settle(std::move(failure));
    return true;
  }

  bool set_value(detail::Stored<T>&& value) {
    return set_value<detail::Stored<T>>(std::move(value));
  }

  bool set_exception(std::exception_ptr exception) {
    if (!exception) {
      detail::throw_misuse("Promise::set_exception", "`exception` is null");
    }
    const auto shared = state();
    if (!shared->claim()) {
      return false;
    }
    shared->settle(std::move(exception));
    return true;
  }

  bool set_error(const Error& error) { return set_exception(std::make_exception_ptr(error)); }

  /// Sets what happens when the future is cancelled. The future then does not fail at once:
  /// `callback()` runs once on a completion thread, and should stop the work and complete the
  /// promise. So the work can keep using the caller's buffers until it has stopped, and a `Scope`
  /// waits for that. Call this before you hand out the future. If the promise completes before any
  /// cancellation, the callback is destroyed without running.
  template <std::invocable Function>
  void on_cancel(Function callback) {
    const auto shared = state();
    shared->set_on_cancel(
        std::make_shared<detail::CancelTask<T, Function>>(shared, std::move(callback)));
  }

 private:
  [[nodiscard]] std::shared_ptr<detail::PromiseState<T>> state() const {
    if (!state_) {
      detail::throw_misuse("Promise", "it has been moved from");
    }
    return state_;
  }

  std::shared_ptr<detail::PromiseState<T>> state_ = std::make_shared<detail::PromiseState<T>>();
  bool retrieved_ = false;
};

/// Returns a future that has already succeeded.
inline Future<void> make_ready_future() {
  Promise<void> promise;
  promise.set_value();
  return promise.get_future();
}

template <class T>
Future<std::decay_t<T>> make_ready_future(T&& value) {
  Promise<std::decay_t<T>> promise;
  promise.set_value(std::forward<T>(value));
  return promise.get_future();
}

/// Returns a future that has already failed with `error`.
template <class T = void>
Future<T> make_failed_future(const Error& error) {
  Promise<T> promise;
  promise.set_error(error);
  return promise.get_future();
}

}  // namespace antiphon
