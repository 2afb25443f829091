#pragma once

#include <utility>

namespace antiphon::detail {

class Continuation;

/// Marks this thread as being inside a continuation's function.
class Running {
 public:
  explicit Running(Continuation* link) noexcept : outer_(std::exchange(innermost, link)) {
    ++depth;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    innermost = outer_;
    --depth;
  }

  static inline thread_local Continuation* innermost = nullptr;
  static inline thread_local int depth = 0;
  /// Whether an executor's task is what this thread is running it for.
  static inline thread_local bool on_executor = false;

 private:
  Continuation* outer_;
};

}  // namespace antiphon::detail
