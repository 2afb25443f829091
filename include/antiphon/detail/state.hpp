#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/detail/owning_list.hpp>
#include <antiphon/export.hpp>
#include <antiphon/result.hpp>
#include <antiphon/timeout.hpp>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

namespace antiphon {
class GpuCall;
}

namespace antiphon::detail {

class Continuation;
class Host;
class Waiter;

/// A callback for when a state becomes ready. It runs on the thread that completed the state, and
/// must not run users' code. A listener can be subscribed to only one state at a time.
class ANTIPHON_API Listener : public ListNode<Listener> {
 public:
  virtual ~Listener() = default;
  virtual void notify() noexcept = 0;
};

/// The shared state of a future and its producer, without the value. The producer is an operation,
/// a promise or a continuation.
class ANTIPHON_API State {
 public:
  /// `host` is the runtime whose loop and completion threads serve this state, or null.
  explicit State(std::shared_ptr<Host> host = nullptr) noexcept : host_(std::move(host)) {}
  /// Selects the constructor of a state that has already succeeded.
  struct Ready {};
  State(std::shared_ptr<Host> host, Ready /*tag*/) noexcept
      : ready_(true), host_(std::move(host)) {}
  /// Logs a warning if the state has failed and nobody has called `exception`.
  virtual ~State();

  [[nodiscard]] bool ready() const noexcept { return ready_.load(std::memory_order_acquire); }
  /// The failure of a ready state, or null. The caller must handle the failure or pass it on.
  [[nodiscard]] const std::exception_ptr& exception() const noexcept {
    if (exception_) {
      mark_observed();
    }
    return exception_;
  }
  /// Whether a ready state has failed. Unlike `exception`, this leaves the failure unobserved.
  [[nodiscard]] bool failed() const noexcept { return exception_ != nullptr; }
  /// Suppresses the destructor's warning.
  void mark_observed() const noexcept { observed_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] const std::shared_ptr<Host>& host() const noexcept { return host_; }

  /// Runs one iteration of the loop, and returns `ready()`.
  bool poll();
  /// Blocks until the state is ready. Meanwhile the caller drives the loop, and runs the
  /// continuations and custom reductions that the state depends on.
  void wait() { ready() ? note_wait_on_ready_future() : block(/*runs_user_code=*/true); }
  /// Like `wait`, but runs no code of the user's, which could outlast the deadline.
  bool wait_until(TimePoint deadline);
  /// Like `wait`, but returns at `deadline`, or once the user's code that it is running has
  /// returned. It is for a binding that waits in slices, in order to see signals.
  bool run_until(TimePoint deadline);
  /// Interrupts the operations and promises that `state` depends on, now or later.
  static void cancel(const std::shared_ptr<State>& state);
  /// Like `cancel`, for a caller that may never see the value. If a continuation has not started
  /// and its input is a received message, it is skipped, and the message can be received again.
  static void cancel_and_requeue(const std::shared_ptr<State>& state);
  /// Calls `cancel_and_requeue`, and waits until no buffer is in use. Safe on an executor's thread.
  static void cancel_and_wait(const std::shared_ptr<State>& state) noexcept;

  /// Whether this is a receive: its failure consumes nothing, and `requeue_message` undoes its
  /// success.
  [[nodiscard]] virtual bool is_receive() const noexcept { return false; }
  /// Returns the message of a completed receive to the unexpected queue, unless the value has been
  /// taken. Returns whether it did. `moved` is the receive's buffer, if that buffer has moved.
  virtual bool requeue_message(const Buffer* /*moved*/) noexcept { return false; }
  /// Null unless the producer is an operation on a GPU.
  [[nodiscard]] virtual GpuCall* gpu_call() noexcept { return nullptr; }

  // The producer completes the state once, and holds a reference to the state while it does.
  // Completing allocates nothing.

  /// Makes the state ready, with a failure or null, and notifies the listeners.
  void settle(std::exception_ptr exception) noexcept {
    if (publish(std::move(exception))) {
      notify_listeners();
    }
  }
  /// `settle` for a state that no other thread can reach, and that has no listener.
  void settle_unshared(std::exception_ptr exception) noexcept {
    exception_ = std::move(exception);
    ready_.store(true, std::memory_order_release);
  }
  /// The first half of `settle`: makes the state ready with one atomic instruction, and runs
  /// nothing. If it returns true, the caller must call `notify_listeners` afterwards.
  [[nodiscard]] bool publish(std::exception_ptr exception) noexcept {
    exception_ = std::move(exception);
    // `subscribe` sets and reads these two flags in the opposite order. All four accesses are
    // sequentially consistent, so at least one of the two threads sees the other's flag.
    ready_.store(true);
    return has_subscribers_.load();
  }
  /// Notifies the listeners in the order in which they subscribed, and releases them.
  void notify_listeners() noexcept;

  /// Keeps `listener` until it has been notified. Returns false instead if the state is ready.
  [[nodiscard]] bool subscribe(std::shared_ptr<Listener> listener) noexcept;
  /// Returns false if `listener` was not subscribed, or if its notification has begun.
  bool unsubscribe(Listener& listener) noexcept;

 protected:
  /// Asks an operation or a promise to end with `ErrorCode::cancelled`. `self` points to this
  /// state. It is `unowned` if a wait for this very state has been refused.
  virtual void interrupt(const std::shared_ptr<State>& /*self*/) {}
  /// Whether this is a cancelled promise, whose cancellation callback has yet to complete it.
  [[nodiscard]] virtual bool is_stopping() const noexcept { return false; }

 private:
  friend Continuation;
  friend Waiter;

  [[nodiscard]] bool is_operation() const noexcept { return host_ && producer_ == nullptr; }
  void note_wait_on_ready_future() const noexcept;
  void block(bool runs_user_code, TimePoint deadline = TimePoint::max());
  void sleep_until(TimePoint deadline, bool runs_user_code);

  std::atomic<bool> ready_ = false;
  std::atomic<bool> has_subscribers_ = false;  ///< Never reset.
  mutable std::atomic<bool> observed_ = false;
  std::exception_ptr exception_;
  std::shared_ptr<Host> host_;
  Continuation* producer_ = nullptr;  ///< Null for an operation or a promise.
  OwningList<Listener> listeners_;
  std::mutex listeners_mutex_;  ///< Never locked for a state without subscribers.
};

/// Throws `ErrorCode::invalid_argument`.
[[noreturn]] ANTIPHON_API void throw_misuse(const char* operation, const char* reason);
/// An `Error` with these fields, or `ErrorCode::resource_exhausted` if there is no memory for it.
ANTIPHON_API std::exception_ptr make_failure(ErrorCode code, const char* operation,
                                             const char* reason) noexcept;

/// The shared state of a `Future<T>`.
template <class T>
class ValueState : public State {
 public:
  using State::State;

  /// Constructs the value. The producer calls this before it makes the state ready.
  template <class... Arguments>
  void store(Arguments&&... arguments) {
    value_.emplace(std::forward<Arguments>(arguments)...);
  }

  /// Moves the value out of a ready state, or throws its failure. A trivially copyable value can be
  /// taken any number of times.
  Stored<T> take() {
    if (exception()) {
      std::rethrow_exception(exception());
    }
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      if (!value_ || (!std::is_trivially_copyable_v<T> && taken_.exchange(true))) {
        throw_misuse("Future", "its value has already been taken");
      }
      taken_.store(true, std::memory_order_relaxed);
      return std::move(*value_);
    }
  }

  /// For the producer: the value that `store` has constructed.
  [[nodiscard]] Stored<T>& stored() { return value_.value(); }

 protected:
  [[nodiscard]] bool is_taken() const noexcept { return taken_.load(std::memory_order_relaxed); }
  /// The value of a ready state, or null after a failure.
  [[nodiscard]] Stored<T>* value() noexcept { return !failed() && value_ ? &*value_ : nullptr; }

 private:
  std::optional<Stored<T>> value_;
  std::atomic<bool> taken_ = false;
};

}  // namespace antiphon::detail
