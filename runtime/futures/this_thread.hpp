#pragma once

#include "runtime/futures/waiter.hpp"

#include <utility>

// What the calling thread is doing for futures.

namespace antiphon::detail {

/// Sets a flag, and restores its former value at the end of the scope.
class FlagScope {
 public:
  FlagScope(bool& flag, bool value) noexcept : flag_(flag), before_(std::exchange(flag, value)) {}
  FlagScope(const FlagScope&) = delete;
  FlagScope& operator=(const FlagScope&) = delete;
  ~FlagScope() { flag_ = before_; }

 private:
  bool& flag_;
  bool before_;
};

/// True inside `State::notify_listeners`. The thread is then in a call that has nothing to do with
/// the listeners, so it must not run users' code.
inline thread_local bool is_notifying_listeners = false;
/// True while the thread runs a continuation as the task of an executor.
inline thread_local bool is_on_executor = false;

/// A continuation that is running on this thread. They nest when one waits for another.
struct RunningContinuation {
  /// `lender` is the waiter that runs the continuation, or null.
  RunningContinuation(Continuation& running, Waiter* lender) noexcept
      : continuation(running), waiter(lender), outer(std::exchange(innermost, this)) {}
  RunningContinuation(const RunningContinuation&) = delete;
  RunningContinuation& operator=(const RunningContinuation&) = delete;
  ~RunningContinuation() {
    end_users_code(continuation);
    innermost = outer;
  }

  /// If a waiter is running `ended` on this thread, lets that waiter accept the next continuation.
  static void end_users_code(const Continuation& ended) noexcept {
    if (innermost != nullptr && &innermost->continuation == &ended &&
        innermost->waiter != nullptr) {
      std::exchange(innermost->waiter, nullptr)->accept_next();
    }
  }

  static inline thread_local RunningContinuation* innermost = nullptr;

  Continuation& continuation;
  Waiter* waiter;
  RunningContinuation* outer;
  int depth = outer != nullptr ? outer->depth + 1 : 1;
};

/// Whether the thread runs a continuation or a task of an executor.
inline bool is_in_continuation() noexcept {
  return is_on_executor || RunningContinuation::innermost != nullptr;
}

}  // namespace antiphon::detail
