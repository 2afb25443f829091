#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/state.hpp>
#include <antiphon/error.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/result.hpp>
#include <antiphon/timeout.hpp>

#include <concepts>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace antiphon {

template <class T>
class Future;

namespace detail {

template <class T>
struct Unwrap {
  using type = T;
};
template <class T>
struct Unwrap<Future<T>> {
  using type = T;
};

/// The value of a future whose continuation returns `R`.
template <class R>
using Unwrapped = typename Unwrap<std::remove_cvref_t<R>>::type;

/// A `Future`, or a reference to one.
template <class F>
concept AnyFuture = std::same_as<std::remove_reference_t<F>, Future<Unwrapped<F>>>;

template <class Function, class T>
concept TakesValue = !std::is_void_v<T> && std::invocable<Function&, T>;

/// Lets the library make futures and look inside them.
struct Access {
  template <class T>
  static Future<T> make(std::shared_ptr<ValueState<T>> state, Executor executor = {}) noexcept {
    return Future<T>(std::move(state), std::move(executor));
  }

  template <class T>
  static const std::shared_ptr<ValueState<T>>& state(const Future<T>& future) {
    if (!future.state_) {
      throw_misuse("Future", "it is empty: default-constructed or moved from");
    }
    return future.state_;
  }

  template <class T>
  static const Executor& executor(const Future<T>& future) noexcept {
    return future.executor_;
  }
};

/// The state that a continuation produces. `function` takes no argument, and returns a `T` or a
/// future of one.
template <class T, class Function>
class ChainLink : public ValueState<T>, public Callback {
 public:
  ChainLink(std::shared_ptr<Host> host, Function function)
      : ValueState<T>(std::move(host)), function_(std::move(function)) {}

 private:
  Continuation* producer() noexcept override { return this; }
  State& state() noexcept override { return *this; }
  void discard() noexcept override { function_.reset(); }
  void adopt(State& inner) override { this->store(static_cast<ValueState<T>&>(inner).take()); }

  std::shared_ptr<State> invoke() override {
    Function& function = function_.value();
    using Returned = std::remove_cvref_t<decltype(function())>;
    if constexpr (std::same_as<Returned, Future<T>>) {
      return Access::state(Future<T>(function()));
    } else if constexpr (std::is_void_v<T>) {
      function();
      return nullptr;
    } else {
      this->store(function());
      return nullptr;
    }
  }

  std::optional<Function> function_;
};

ANTIPHON_API std::shared_ptr<Host> first_host(const Continuation::Inputs& inputs) noexcept;

/// The future of `function()`, which runs once `inputs` are ready.
template <class Function>
auto after(const Continuation::Inputs& inputs, Continuation::Trigger trigger,
           const Executor& executor, Function function) {
  using T = Unwrapped<std::invoke_result_t<Function&>>;
  auto link = make_link<ChainLink<T, Function>, T>(first_host(inputs), std::move(function));
  link->start(inputs, trigger, executor);
  return Access::make<T>(std::move(link), executor);
}

template <class T>
Result<T> take_result(ValueState<T>& state) {
  return state.exception() ? Result<T>(state.exception()) : Result<T>(std::in_place, state.take());
}

}  // namespace detail

/// The outcome of an operation or a continuation. It completes exactly once, whether or not
/// anybody waits, and dropping it cancels nothing. If it fails and the program never takes the
/// failure, by `get`, `result` or a continuation, the log gets a warning.
///
/// The value is taken once: by `get`, `result` or a continuation. (`void` and trivially copyable
/// values, and failures, can be taken again.) The const members may be called from any threads
/// at once, also while another is in `get`.
///
/// A continuation runs on a thread that is in `get`, `result` or `wait` for its chain, else on a
/// completion thread, or where `via` says; never inside the call that attaches it.
template <class T = void>
class [[nodiscard]] Future {
 public:
  using value_type = T;

  Future() = default;
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;
  Future(const Future&) = delete;
  Future& operator=(const Future&) = delete;
  ~Future() = default;

  /// False when default-constructed or moved from; every other member then throws.
  [[nodiscard]] bool valid() const noexcept { return state_ != nullptr; }
  /// Whether it has completed. Never blocks.
  [[nodiscard]] bool ready() const { return state()->poll(); }

  /// Blocks until it has completed, well or badly. Inside a continuation, a wait without a limit
  /// that might never end is refused: it cancels the operations that it was waiting for, and throws
  /// `ErrorCode::deadlock` once they have let go of their buffers.
  void wait() const { state()->wait(); }
  /// Returns whether it completed in time. The operation goes on if not.
  [[nodiscard]] bool wait_for(Timeout timeout) const {
    return wait_until(timeout.after(TimePoint::clock::now()));
  }
  [[nodiscard]] bool wait_until(TimePoint deadline) const { return state()->wait_until(deadline); }

  /// Waits, then returns the value or throws the failure.
  T get() {
    wait();
    return static_cast<T>(state_->take());
  }

  /// Waits, then returns the value or the failure.
  Result<T> result() {
    wait();
    return detail::take_result(*state_);
  }

  /// Asks the operations that this future waits for, now or later in its chain, to fail with
  /// `ErrorCode::cancelled`. One that has completed keeps its outcome, and its continuation runs.
  /// Buffers stay in use until the future has completed.
  void cancel() const { state()->cancel(); }

  /// The future of `function(value)`, or of `function()` if it takes no value. A future that it
  /// returns is unwrapped, what it throws fails the result, and a failure here skips it.
  template <class Function>
  auto then(Function function) {
    return chain([input = state(), function = std::move(function)]() mutable {
      if constexpr (detail::TakesValue<Function, T>) {
        return function(input->take());
      } else if constexpr (!std::invocable<Function&>) {
        auto value = input->take();
        return function(value);
      } else {
        input->take();
        return function();
      }
    });
  }

  /// Passes a value on, and replaces a failure by `function(const Error&)`, which returns a `T`
  /// or a future of one, or throws; a bare `throw;` passes the failure on. If `function` returns
  /// nothing or a `Future<void>`, the value is dropped and the result is a `Future<void>`.
  template <std::invocable<const Error&> Function>
  auto recover(Function function) {
    using Returned = std::invoke_result_t<Function&, const Error&>;
    using Value = std::conditional_t<std::is_void_v<detail::Unwrapped<Returned>>, void, T>;
    using Outcome = std::conditional_t<std::same_as<Returned, Future<Value>>, Future<Value>, Value>;
    return chain([input = state(), function = std::move(function)]() mutable -> Outcome {
      if (const std::exception_ptr& failure = input->exception()) {
        try {
          std::rethrow_exception(failure);
        } catch (...) {
          return function(Error::from(failure));
        }
      }
      if constexpr (std::same_as<Outcome, Future<T>>) {
        return detail::Access::make(input);
      } else if constexpr (std::same_as<Outcome, Future<void>>) {
        return detail::Access::make(
            std::make_shared<detail::ValueState<void>>(input->host(), detail::State::Ready{}));
      } else {
        return static_cast<Value>(input->take());
      }
    });
  }

  /// The future of `function(Result<T>)`, which runs after a success and a failure alike.
  template <std::invocable<Result<T>> Function>
  auto then_result(Function function) {
    return chain([input = state(), function = std::move(function)]() mutable {
      return function(detail::take_result(*input));
    });
  }

  /// Moves this future into one whose continuations, and theirs in turn, run on `executor`.
  Future via(Executor executor) {
    static_cast<void>(state());
    return Future(std::move(state_), std::move(executor));
  }

 private:
  friend detail::Access;

  Future(std::shared_ptr<detail::ValueState<T>> state, Executor executor) noexcept
      : state_(std::move(state)), executor_(std::move(executor)) {}

  [[nodiscard]] const auto& state() const { return detail::Access::state(*this); }

  template <class Function>
  auto chain(Function function) {
    return detail::after({state_}, detail::Continuation::Trigger::value, executor_,
                         std::move(function));
  }

  std::shared_ptr<detail::ValueState<T>> state_;
  Executor executor_;
};

}  // namespace antiphon
