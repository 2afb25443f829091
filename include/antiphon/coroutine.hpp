#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/future.hpp>

#include <concepts>
#include <coroutine>
#include <exception>
#include <memory>
#include <utility>

namespace antiphon {

namespace detail {

/// A continuation that resumes a coroutine. It waits for one future after another.
class CoroutineContinuation : public Continuation {
 public:
  using Continuation::is_cancelled;

  /// Resumes `coroutine` once `input` is ready, on the latest executor that any call has given.
  void suspend(std::coroutine_handle<> coroutine, const std::shared_ptr<State>& input,
               const Executor& executor) noexcept {
    coroutine_ = coroutine;
    if (executor) {
      latest_executor_ = executor;
    }
    await(input, latest_executor_);
  }
  [[nodiscard]] bool has_executor() const noexcept { return static_cast<bool>(latest_executor_); }

  /// Throws if the executor did not run the latest resumption.
  void check_resumption() {
    if (resumption_failure_) {
      std::rethrow_exception(std::exchange(resumption_failure_, nullptr));
    }
  }

  /// Completes the coroutine's future, with a failure or null.
  void finish(std::exception_ptr failure) noexcept {
    latest_executor_ = {};
    complete(std::move(failure));
  }

 protected:
  explicit CoroutineContinuation(State* output) noexcept : Continuation(output) {}

 private:
  void proceed(std::shared_ptr<State> input, std::exception_ptr failure) noexcept final {
    input.reset();
    resumption_failure_ = std::move(failure);
    coroutine_.resume();
  }

  std::coroutine_handle<> coroutine_;
  Executor latest_executor_;
  std::exception_ptr resumption_failure_;
};

template <class T>
struct CoroutineState final : ValueState<T>, CoroutineContinuation {
  CoroutineState() noexcept : CoroutineContinuation(static_cast<State*>(this)) {}
};

// The language calls these members on an object.
// NOLINTBEGIN(readability-convert-member-functions-to-static)

template <class T>
class CoroutineBase {
 public:
  CoroutineBase() = default;
  CoroutineBase(const CoroutineBase&) = delete;
  CoroutineBase& operator=(const CoroutineBase&) = delete;
  ~CoroutineBase() {
    if (state_) {
      state_->finish(
          make_failure(ErrorCode::broken_promise, "coroutine", "it was destroyed before its end"));
    }
  }

  Future<T> get_return_object() const noexcept { return Access::make<T>(state_); }
  [[nodiscard]] std::suspend_never initial_suspend() const noexcept { return {}; }
  void unhandled_exception() noexcept { failure_ = std::current_exception(); }
  auto final_suspend() noexcept { return FinalAwaiter{{}, this}; }

  [[nodiscard]] CoroutineState<T>& continuation() const noexcept { return *state_; }

 private:
  /// Destroys the coroutine's frame, with its parameters, before the future becomes ready.
  struct FinalAwaiter : std::suspend_always {
    void await_suspend(std::coroutine_handle<> coroutine) const noexcept {
      const auto state = std::move(promise->state_);
      std::exception_ptr failure = std::move(promise->failure_);
      coroutine.destroy();
      state->finish(std::move(failure));
    }
    CoroutineBase* promise;
  };

  std::shared_ptr<CoroutineState<T>> state_ = make_continuation<CoroutineState<T>, T>();
  std::exception_ptr failure_;
};

template <class T>
struct CoroutinePromise : CoroutineBase<T> {
  template <std::convertible_to<T> Value = T>
  void return_value(Value&& value) {
    this->continuation().store(std::forward<Value>(value));
  }
};

template <>
struct CoroutinePromise<void> : CoroutineBase<void> {
  void return_void() const noexcept {}
};

template <class T>
class Awaiter {
 public:
  explicit Awaiter(const Future<T>& future)
      : state_(Access::state(future)), executor_(Access::executor(future)) {}

  [[nodiscard]] bool await_ready() const noexcept { return false; }

  template <class U>
  bool await_suspend(std::coroutine_handle<CoroutinePromise<U>> coroutine) noexcept {
    continuation_ = &coroutine.promise().continuation();
    if (can_resume_inline() && !continuation_->has_executor()) {
      return false;
    }
    continuation_->suspend(coroutine, state_, executor_);
    return true;
  }

  /// Another library's coroutine gets a new continuation for each wait.
  bool await_suspend(std::coroutine_handle<> coroutine) {
    if (can_resume_inline()) {
      return false;
    }
    const auto continuation = std::make_shared<CoroutineState<void>>();
    continuation_ = continuation.get();  // The thread that resumes the coroutine holds a reference.
    continuation->suspend(coroutine, state_, executor_);
    return true;
  }

  T await_resume() {
    if (continuation_ != nullptr) {
      continuation_->check_resumption();
    }
    return static_cast<T>(state_->take());
  }

 private:
  [[nodiscard]] bool can_resume_inline() const noexcept { return state_->ready() && !executor_; }

  std::shared_ptr<ValueState<T>> state_;
  Executor executor_;
  CoroutineContinuation* continuation_ = nullptr;
};

// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace detail

/// Returns the value or throws the failure, like `get`, but suspends the coroutine instead of
/// blocking its thread. The coroutine resumes where a continuation would run. It does not suspend
/// if the future is ready and no executor is involved. After awaiting `future.via(executor)`, a
/// coroutine that returns a `Future` stays on that executor.
///
/// With GCC 12.2, store the future in a variable first if its call has a lambda with captures, a
/// list in braces or a `?:`. Inside a `co_await`, that compiler destroys the captures twice,
/// refuses the list, and evaluates both branches. Options in braces are safe.
template <class T>
auto operator co_await(const Future<T>& future) {
  return detail::Awaiter<T>(future);
}

}  // namespace antiphon

/// A coroutine may return a `Future`. It starts at once, inside its caller. A thread that waits for
/// the future runs the coroutine, and dropping the future cancels nothing. `cancel` reaches the
/// future that the coroutine is awaiting, and every future that it awaits later.
///
/// Its locals and parameters are destroyed before its future is ready.
template <class T, class... Parameters>
struct std::coroutine_traits<antiphon::Future<T>, Parameters...> {
  using promise_type = antiphon::detail::CoroutinePromise<T>;
};
