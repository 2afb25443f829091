#pragma once

#include "runtime/futures/waiter.hpp"

#include <utility>

namespace antiphon::detail {

/// Marks this thread, which `runner` may have lent, as being inside a link's code.
class Running {
 public:
  Running(Continuation* link, Waiter* runner) noexcept
      : outer_(std::exchange(innermost, link)), outer_runner_(std::exchange(lender, runner)) {
    ++depth;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    wind_up(*innermost);
    innermost = outer_;
    lender = outer_runner_;
    --depth;
  }

  /// Lets the waiter that is running `link` on this thread, if any, take its next link.
  static void wind_up(const Continuation& link) noexcept {
    if (innermost == &link && lender != nullptr) {
      std::exchange(lender, nullptr)->reopen();
    }
  }

  static inline thread_local Continuation* innermost = nullptr;
  static inline thread_local int depth = 0;
  /// Whether an executor's task is what this thread is running it for.
  static inline thread_local bool on_executor = false;

 private:
  static inline thread_local Waiter* lender = nullptr;

  Continuation* outer_;
  Waiter* outer_runner_;
};

}  // namespace antiphon::detail
