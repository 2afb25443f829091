#pragma once

#include <antiphon/buffer.hpp>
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
#include <vector>

namespace antiphon {
class GpuCall;
}

namespace antiphon::detail {

class Continuation;
class Host;

/// Hears that a state has become ready, on the thread that made it so. It runs no user's code.
class ANTIPHON_API Listener {
 public:
  virtual ~Listener() = default;
  virtual void notify() noexcept = 0;
};

using Listeners = std::vector<std::shared_ptr<Listener>>;

/// Tells `listeners`, and lets go of them. What they own is not destroyed on this thread.
void notify_all(Listeners listeners) noexcept;

/// What a future and its producer share, apart from the value.
class ANTIPHON_API State {
 public:
  /// `host` is the runtime whose loop and completion threads serve this state, if any.
  explicit State(std::shared_ptr<Host> host = nullptr) noexcept : host_(std::move(host)) {}
  /// The same for one that has succeeded already.
  struct Ready {};
  State(std::shared_ptr<Host> host, Ready /*tag*/) noexcept
      : ready_(true), host_(std::move(host)) {}
  /// Logs a warning if the state has failed and nobody has called `exception`.
  virtual ~State();

  [[nodiscard]] bool ready() const noexcept { return ready_.load(std::memory_order_acquire); }
  /// Null after a success. Only for a ready state. The caller must handle a failure or pass it on.
  [[nodiscard]] const std::exception_ptr& exception() const noexcept {
    if (exception_) {
      mark_observed();
    }
    return exception_;
  }
  /// Only for a ready state. Unlike `exception`, it leaves the failure unobserved.
  [[nodiscard]] bool failed() const noexcept { return exception_ != nullptr; }
  /// Suppresses the destructor's warning.
  void mark_observed() const noexcept { observed_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] const std::shared_ptr<Host>& host() const noexcept { return host_; }

  /// Like `ready`, after giving the loop a turn.
  bool poll();
  /// Drives the loop, and runs the continuations that this state waits for.
  void wait();
  /// Drives the loop, but runs no continuation: one could outlast the deadline.
  bool wait_until(TimePoint deadline);
  /// Interrupts whatever this state is waiting for, now or later.
  void cancel();
  /// Like `cancel`, for a caller that may never see the value. A continuation that has not started,
  /// and whose input is a received message, is skipped, and the message can be received again.
  void cancel_and_requeue();
  /// Calls `cancel_and_requeue`, and waits until no buffer is in use. It may be called on an
  /// executor.
  void cancel_and_wait() noexcept;

  /// Whether a failure of this state consumes nothing, and `give_back` can undo its success.
  [[nodiscard]] virtual bool is_receive() const noexcept { return false; }
  /// Makes the message of a ready state, whose value nobody has seen, unmatched again, and returns
  /// whether it has. `moved` is where the receive's buffer is by now, if it has moved.
  virtual bool give_back(const Buffer* /*moved*/) noexcept { return false; }

  /// Null unless it is that of an operation on a GPU.
  [[nodiscard]] virtual GpuCall* gpu_call() noexcept { return nullptr; }

  /// Makes the state ready and tells the listeners.
  void settle(std::exception_ptr exception) noexcept;
  /// The first half of `settle`: makes the state ready. Returns whether it has listeners, in which
  /// case the caller must go on to call `notify_listeners`.
  [[nodiscard]] bool publish(std::exception_ptr exception) noexcept;
  void notify_listeners() noexcept;

  /// Returns false, and does nothing, if the state is ready already.
  [[nodiscard]] bool subscribe(std::shared_ptr<Listener> listener);
  void unsubscribe(const Listener& listener) noexcept;

  /// The continuation that produces this state; null for an operation or a promise.
  [[nodiscard]] virtual Continuation* producer() noexcept { return nullptr; }

 protected:
  /// Asks an operation or a promise to end with `ErrorCode::cancelled`.
  virtual void interrupt() {}

 private:
  friend class Continuation;

  void block(bool lends_thread);
  void sleep_until(TimePoint deadline);

  std::atomic<bool> ready_ = false;
  mutable std::atomic<bool> observed_ = false;
  std::exception_ptr exception_;
  std::shared_ptr<Host> host_;
  std::mutex mutex_;
  Listeners listeners_;
};

[[noreturn]] ANTIPHON_API void throw_misuse(const char* operation, const char* reason);

template <class T>
class ValueState : public State {
 public:
  using State::State;

  /// For the producer, before it settles the state.
  template <class... Arguments>
  void store(Arguments&&... arguments) {
    value_.emplace(std::forward<Arguments>(arguments)...);
  }

  /// Moves the value out of a ready state, or throws its failure. A value that a move leaves
  /// whole can be taken any number of times.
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

 protected:
  [[nodiscard]] bool is_taken() const noexcept { return taken_.load(std::memory_order_relaxed); }
  /// The value of a ready state, or null after a failure.
  [[nodiscard]] Stored<T>* value() noexcept { return !failed() && value_ ? &*value_ : nullptr; }

 private:
  std::optional<Stored<T>> value_;
  std::atomic<bool> taken_ = false;
};

}  // namespace antiphon::detail
