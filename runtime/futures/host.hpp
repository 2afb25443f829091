#pragma once

#include <antiphon/timeout.hpp>

#include <atomic>
#include <string>

namespace antiphon {
class CompletionPool;
}

namespace antiphon::detail {

class State;

/// The interface through which a future uses the runtime that it belongs to.
class Host {
 public:
  virtual ~Host() = default;

  /// Runs the loop until `done` or `deadline`, or until the loop has been idle for a while. In the
  /// last case the background thread takes over, and the caller should sleep.
  ///
  /// Meanwhile the caller may run the custom reduction of the operation `awaited`. That is null
  /// inside a continuation, where the function's own waits would be restricted.
  virtual void drive(const std::atomic<bool>& done, TimePoint deadline, const State* awaited) = 0;
  /// Says that a waiting thread is about to run a continuation, and will soon use the loop again.
  virtual void note_active_waiter() noexcept = 0;
  /// Says that a thread has waited for a future that was ready already.
  virtual void note_wait_on_ready_future() noexcept = 0;
  /// Runs one iteration of the loop, unless another thread is running the loop.
  virtual void poll() = 0;
  virtual CompletionPool& completion_pool() noexcept = 0;
  /// Writes a warning to the runtime's log. Thread-safe.
  virtual void warn(std::string text) = 0;
  /// Called when the process exits normally. Delivers what was sent, and closes the links.
  virtual void finish_at_exit() noexcept = 0;
};

}  // namespace antiphon::detail
