#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>

#include <concepts>
#include <coroutine>
#include <exception>
#include <memory>
#include <utility>

namespace antiphon {

namespace detail {

/// The link of a chain that a coroutine is: it waits for one future after another.
class ANTIPHON_API Resumption : public Continuation {
 public:
  /// Resumes `coroutine` once `input` is ready, on the latest executor that it has been given.
  void suspend(std::coroutine_handle<> coroutine, const std::shared_ptr<State>& input,
               const Executor& executor) noexcept;
  [[nodiscard]] bool has_executor() const noexcept { return static_cast<bool>(home_); }
  /// Throws if the executor has dropped the latest resumption.
  void check_resumption();
  using Continuation::is_cancelled;

  /// Settles the future, once the coroutine's frame is gone.
  void finish(std::exception_ptr failure) noexcept;
  /// The same for a coroutine that somebody has destroyed halfway.
  void break_off() noexcept;

 private:
  void proceed(Inputs inputs, Waiter* runner, std::exception_ptr failure) noexcept final;

  std::coroutine_handle<> coroutine_;
  Executor home_;
  std::exception_ptr dropped_;
};

template <class T>
class CoroutineState final : public ValueState<T>, public Resumption {
 private:
  Continuation* producer() noexcept override { return this; }
  State& state() noexcept override { return *this; }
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
      state_->break_off();
    }
  }

  Future<T> get_return_object() const noexcept { return Access::make<T>(state_); }
  [[nodiscard]] std::suspend_never initial_suspend() const noexcept { return {}; }
  void unhandled_exception() noexcept { failure_ = std::current_exception(); }
  auto final_suspend() noexcept { return Ending{{}, this}; }

  [[nodiscard]] CoroutineState<T>& link() const noexcept { return *state_; }

 private:
  /// The parameters, too, are gone by the time anybody sees the outcome.
  struct Ending : std::suspend_always {
    void await_suspend(std::coroutine_handle<> coroutine) const noexcept {
      const auto state = std::move(promise->state_);
      std::exception_ptr failure = std::move(promise->failure_);
      coroutine.destroy();
      state->finish(std::move(failure));
    }
    CoroutineBase* promise;
  };

  std::shared_ptr<CoroutineState<T>> state_ = make_link<CoroutineState<T>, T>();
  std::exception_ptr failure_;
};

template <class T>
struct CoroutinePromise : CoroutineBase<T> {
  template <std::convertible_to<T> Value = T>
  void return_value(Value&& value) {
    this->link().store(std::forward<Value>(value));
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
    link_ = &coroutine.promise().link();
    if (can_go_on() && !link_->has_executor()) {
      return false;
    }
    link_->suspend(coroutine, state_, executor_);
    return true;
  }

  /// A coroutine of another kind gets a link for this one wait.
  bool await_suspend(std::coroutine_handle<> coroutine) {
    if (can_go_on()) {
      return false;
    }
    const auto link = std::make_shared<CoroutineState<void>>();
    link_ = link.get();  // Whoever resumes the coroutine keeps it alive.
    link->suspend(coroutine, state_, executor_);
    return true;
  }

  T await_resume() {
    if (link_ != nullptr) {
      link_->check_resumption();
    }
    return static_cast<T>(state_->take());
  }

 private:
  [[nodiscard]] bool can_go_on() const noexcept { return state_->ready() && !executor_; }

  std::shared_ptr<ValueState<T>> state_;
  Executor executor_;
  Resumption* link_ = nullptr;
};

// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace detail

/// Gives the value or throws the failure, like `get`, but suspends the coroutine instead of its
/// thread. It goes on where a continuation would run, or at once if the future is ready and no
/// executor is involved. A coroutine that returns a future stays on the executor of a `via`.
template <class T>
auto operator co_await(const Future<T>& future) {
  return detail::Awaiter<T>(future);
}

}  // namespace antiphon

/// A coroutine may return a future. It starts at once, inside its caller, and is a chain like any
/// other: waiting for it runs it, dropping it cancels nothing, and `cancel` reaches every future
/// that it awaits from then on.
template <class T, class... Parameters>
struct std::coroutine_traits<antiphon::Future<T>, Parameters...> {
  using promise_type = antiphon::detail::CoroutinePromise<T>;
};
