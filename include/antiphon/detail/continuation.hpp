#pragma once

#include <antiphon/detail/owning_list.hpp>
#include <antiphon/detail/state.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace antiphon {
class CompletionPool;
}

namespace antiphon::detail {

/// A task that can be queued for a completion thread without an allocation. It can be submitted
/// again as soon as `run` has been entered.
class ANTIPHON_API PoolTask : public ListNode<PoolTask> {
 public:
  virtual ~PoolTask() = default;
  virtual void run() noexcept = 0;
  /// Whether the task writes the log or the trace. Such a task runs even if no worker can start.
  [[nodiscard]] virtual bool is_diagnostic() const noexcept { return false; }
};

/// One step of a chain of futures. It waits for its input states, runs a user's code, and completes
/// its own state.
///
/// Continuations never call each other: each is queued as a task when its inputs are ready. So
/// running, failing, cancelling and destroying a chain all take constant stack.
class ANTIPHON_API Continuation : public PoolTask,
                                  public std::enable_shared_from_this<Continuation> {
 public:
  using Inputs = std::vector<std::shared_ptr<State>>;
  /// When a continuation runs.
  enum class Trigger : std::uint8_t {
    all,    ///< When all inputs are ready.
    value,  ///< When its only input is ready. It consumes the value, as `Future::then` does.
    any,    ///< When any input is ready.
  };

  /// Subscribes to `inputs`. The user's code will run on `executor`, unless that is empty.
  void start(const Inputs& inputs, Trigger trigger, const Executor& executor);
  /// The deleter of a continuation whose value has a destructor, which is a user's code.
  static void destroy(Continuation* continuation) noexcept;

 protected:
  /// `output` is the state that this continuation completes. Both are parts of one object.
  explicit Continuation(State* output) noexcept;

  /// Runs the user's code, and then calls `await`, `forward` or `complete`. `input` is the first
  /// input. If `failure` is not null, it is the reason why the code must be skipped.
  virtual void proceed(std::shared_ptr<State> input, std::exception_ptr failure) noexcept = 0;

  /// Has `proceed` called again once `input` is ready.
  void await(std::shared_ptr<State> input, const Executor& executor) noexcept;
  /// Like `await`, for a continuation that will only pass on the result of `inner`. A continuation
  /// further down the chain may pass that result on instead.
  void forward(std::shared_ptr<State> inner) noexcept;
  /// Completes the output state, with a failure or null.
  void complete(std::exception_ptr failure) noexcept;
  [[nodiscard]] bool is_cancelled();

 private:
  friend State;
  friend Waiter;
  class ExecutorTask;
  using Lock = std::unique_lock<std::mutex>;

  /// The subscription to one input state.
  struct Input final : Listener {
    void notify() noexcept override;

    Continuation* owner = nullptr;
    std::shared_ptr<State> state;
  };
  enum class Phase : std::uint8_t {
    subscribing,
    waiting,
    runnable,     ///< Queued for a completion thread or a waiter. The first to lock it runs it.
    on_executor,  ///< Queued on its executor.
    running,
    deleted,  ///< Queued for a completion thread, which is to delete it.
  };
  /// In order of strength: none, `State::cancel`, `State::cancel_and_requeue`.
  enum class Cancellation : std::uint8_t { none, cancel, cancel_and_requeue };

  static void cancel_upstream(const std::shared_ptr<State>& target, Cancellation kind);
  void subscribe_to_inputs() noexcept;
  void schedule_if_ready(Lock lock) noexcept;
  void submit_to_pool(Lock lock) noexcept;
  void submit_to_executor(Lock lock, bool may_run_inline) noexcept;
  void return_from_executor(std::exception_ptr failure) noexcept;
  void run() noexcept final;
  void run_on(Waiter& waiter) noexcept;
  void execute(Lock lock, Waiter* waiter) noexcept;
  [[nodiscard]] std::shared_ptr<Host> current_host() const noexcept;
  std::shared_ptr<Continuation> detach_sole_forwarder() noexcept;

  State& output_;
  std::mutex mutex_;
  Input single_input_;
  std::vector<Input> several_inputs_;
  std::span<Input> inputs_;  ///< One of the two above. Empty while the continuation is running.
  std::size_t missing_inputs_ = 0;
  Trigger trigger_ = Trigger::all;
  Phase phase_ = Phase::subscribing;
  Cancellation cancellation_ = Cancellation::none;
  bool is_forwarding_ = false;
  bool is_on_cancel_stack_ = false;
  std::shared_ptr<Continuation> next_on_cancel_stack_;
  Executor executor_;
  std::shared_ptr<void> executor_work_;  ///< Keeps the executor from running out of work.
  std::exception_ptr executor_failure_;  ///< Why the executor will not run this continuation.
  CompletionPool* pool_ = nullptr;       ///< The pool in which this continuation is queued.
  std::shared_ptr<Waiter> waiter_;       ///< The latest thread to wait further down the chain.
  State* blocked_on_ = nullptr;          ///< What the user's code is waiting for. See waiter.cpp.
};

/// Makes a `Derived`, which is a continuation whose value is a `T`.
template <class Derived, class T, class... Arguments>
std::shared_ptr<Derived> make_continuation(Arguments&&... arguments) {
  if constexpr (std::is_trivially_destructible_v<Stored<T>>) {
    return std::make_shared<Derived>(std::forward<Arguments>(arguments)...);
  } else {
    return {new Derived(std::forward<Arguments>(arguments)...), &Continuation::destroy};
  }
}

}  // namespace antiphon::detail
