#pragma once

#include <antiphon/timeout.hpp>

#include <atomic>
#include <string>

namespace antiphon {
class CompletionPool;
}

namespace antiphon::detail {

/// What a future needs of the runtime that it belongs to.
class Host {
 public:
  virtual ~Host() = default;

  /// Drives the loop until `done` or `deadline`, or until it has been idle for a while. In that
  /// last case the background thread has taken over, and the caller should sleep.
  virtual void drive(const std::atomic<bool>& done, TimePoint deadline) = 0;
  /// Says that a waiting thread is at work, and will soon `drive` or post.
  virtual void attend() noexcept = 0;
  /// Gives the loop one turn, if it is free.
  virtual void poll() = 0;
  virtual CompletionPool& completion_pool() noexcept = 0;
  /// Writes a warning to the runtime's log, from any thread.
  virtual void warn(std::string text) = 0;
  /// The process is exiting normally. Delivers what was sent, and says goodbye to the peers.
  virtual void finish_at_exit() noexcept = 0;
};

}  // namespace antiphon::detail
