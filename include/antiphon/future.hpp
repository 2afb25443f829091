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

/// The value type of a future whose continuation returns an `R`.
template <class R>
using Unwrapped = typename Unwrap<std::remove_cvref_t<R>>::type;

/// A `Future`, or a reference to one.
template <class F>
concept AnyFuture = std::same_as<std::remove_reference_t<F>, Future<Unwrapped<F>>>;

template <class Function, class T>
concept TakesValue = !std::is_void_v<T> && std::invocable<Function&, T>;

/// Gives the library access to a future's constructor, state and executor.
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

/// A continuation that calls a function once, together with the state that it completes. `Function`
/// takes no argument, and returns a `T` or a `Future<T>`.
template <class T, class Function>
class FunctionState : public ValueState<T>, public Continuation {
 public:
  FunctionState(std::shared_ptr<Host> host, Function function)
      : ValueState<T>(std::move(host)),
        Continuation(static_cast<State*>(this)),
        function_(std::move(function)) {}

 private:
  void proceed(std::shared_ptr<State> input, std::exception_ptr failure) noexcept final {
    std::shared_ptr<State> inner;
    try {
      if (!function_) {  // The function has returned a future, and `input` is its state.
        this->store(static_cast<ValueState<T>&>(*input).take());
      } else if (!failure) {
        inner = invoke();
      }
    } catch (...) {
      failure = std::current_exception();
    }
    // The function's captures are destroyed before anybody can see the result.
    function_.reset();
    input.reset();
    inner ? forward(std::move(inner)) : complete(std::move(failure));
  }

  /// Stores the function's value and returns null, or returns the state of the function's future.
  std::shared_ptr<State> invoke() {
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

/// The first host that any of `inputs` has, or null.
ANTIPHON_API std::shared_ptr<Host> first_host(const Continuation::Inputs& inputs) noexcept;

/// Returns the future of `function()`, which runs once `inputs` are ready.
template <class Function>
auto after(const Continuation::Inputs& inputs, Continuation::Trigger trigger,
           const Executor& executor, Function function) {
  using T = Unwrapped<std::invoke_result_t<Function&>>;
  auto continuation =
      make_continuation<FunctionState<T, Function>, T>(first_host(inputs), std::move(function));
  continuation->start(inputs, trigger, executor);
  return Access::make<T>(std::move(continuation), executor);
}

template <class T>
Result<T> take_result(ValueState<T>& state) {
  return state.exception() ? Result<T>(state.exception()) : Result<T>(std::in_place, state.take());
}

}  // namespace detail

/// The result of an operation or a continuation. A future completes exactly once, whether or not
/// anybody waits, and dropping it cancels nothing. If it fails and the program never takes the
/// failure, by `get`, `result` or a continuation, the log gets a warning.
///
/// The value can be taken once: by `get`, `result` or a continuation. A failure, `void` or a
/// trivially copyable value can be taken any number of times. The const members may be called from
/// several threads at once, also while another thread is in `get`.
///
/// A continuation runs on the executor that `via` gave. Without one, it runs on a thread that is in
/// `get`, `result` or `wait` for its chain, or else on a completion thread. It never runs inside
/// the call that attaches it.
///
/// A runtime has one completion thread, and adds more only while continuations block. So two
/// continuations may run at the same time; give them a serial executor if they share data.
/// `wait_for`, `wait_until` and a wait for `when_any` run no continuation. If the system refuses a
/// new thread, the log gets a warning, and the continuations stay queued.
///
/// Completing, cancelling and waiting allocate no memory. `then` and the combinators allocate, and
/// can throw `std::bad_alloc`. A loop in which each continuation returns the next runs in constant
/// memory.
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

  /// False for a default-constructed or moved-from future, whose other members all throw.
  [[nodiscard]] bool valid() const noexcept { return state_ != nullptr; }
  /// Whether the future has completed. Never blocks.
  [[nodiscard]] bool ready() const { return state()->poll(); }

  /// Blocks until the future has succeeded or failed.
  ///
  /// A continuation may block. But inside a continuation, a wait without a time limit is refused
  /// if:
  /// - this future depends on that continuation, directly or through other blocked continuations;
  /// - the continuation runs on an executor, and this future needs a `Promise` or an executor;
  /// - or 255 completion threads are blocked already.
  ///
  /// A refused wait cancels the operations that it was waiting for, and throws
  /// `ErrorCode::deadlock` once they have released their buffers. `get` and `result` do the same.
  void wait() const { state()->wait(); }
  /// Returns whether the future completed in time. If not, the operation continues.
  [[nodiscard]] bool wait_for(Timeout timeout) const {
    return wait_until(timeout.after(TimePoint::clock::now()));
  }
  [[nodiscard]] bool wait_until(TimePoint deadline) const { return state()->wait_until(deadline); }

  /// Waits, then returns the value or throws the failure. A continuation's exception is rethrown as
  /// it was; `result` and `recover` show it as an `Error` with `ErrorCode::exception`.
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
  /// `ErrorCode::cancelled`. An operation that has already completed keeps its result, and its
  /// continuation runs. Buffers stay in use until the future has completed.
  void cancel() const { detail::State::cancel(state()); }

  /// Returns the future of `function(value)`, or of `function()` if `function` takes no argument.
  /// If `function` returns a future, that future is unwrapped. If `function` throws, the result
  /// fails. If this future fails, `function` is skipped and the result has the same failure.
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
    using Recovered =
        std::conditional_t<std::same_as<Returned, Future<Value>>, Future<Value>, Value>;
    return chain([input = state(), function = std::move(function)]() mutable -> Recovered {
      if (const std::exception_ptr& failure = input->exception()) {
        try {
          std::rethrow_exception(failure);
        } catch (...) {
          return function(Error::from(failure));
        }
      }
      if constexpr (std::same_as<Recovered, Future<T>>) {
        return detail::Access::make(input);
      } else if constexpr (std::same_as<Recovered, Future<void>>) {
        return detail::Access::make(
            std::make_shared<detail::ValueState<void>>(input->host(), detail::State::Ready{}));
      } else {
        return static_cast<Value>(input->take());
      }
    });
  }

  /// Returns the future of `function(Result<T>)`, which runs after a success or a failure.
  template <std::invocable<Result<T>> Function>
  auto then_result(Function function) {
    return chain([input = state(), function = std::move(function)]() mutable {
      return function(detail::take_result(*input));
    });
  }

  /// Moves this future into a new future. All continuations further down that chain run on
  /// `executor`.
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
