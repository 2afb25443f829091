#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace caf {
class actor_system;
class execution_unit;
class resumable;
}  // namespace caf

namespace antiphon {

/// A CAF actor system that has no threads: its actors run when the holder of the loop calls `run`.
class Scheduler {
 public:
  Scheduler();
  ~Scheduler();

  /// Calls `spawn` with the actor system. Nobody may be driving the loop.
  void set_up(const std::function<void(caf::actor_system&)>& spawn);
  /// The context in which the holder of the loop sends messages. Other threads pass null.
  [[nodiscard]] caf::execution_unit* context() noexcept { return context_; }

  /// Resumes each actor that has mail, and those that they mail, up to a bound. Returns whether
  /// there was any. For the holder of the loop.
  bool run();
  /// Whether `run` stopped at its bound. For the holder of the loop.
  [[nodiscard]] bool has_local_work() const noexcept { return !local_.empty(); }
  /// Whether a thread without the loop has woken an actor. For any thread.
  [[nodiscard]] bool has_remote_work() const noexcept { return remote_pending_.load(); }

  /// Ends the actor system, whose actors must have been told to quit.
  void stop() noexcept;

 private:
  class Coordinator;
  struct System;

  // An actor is queued at most once, which bounds both queues.
  std::vector<caf::resumable*> local_;
  std::vector<caf::resumable*> remote_;
  std::mutex remote_mutex_;
  std::atomic<bool> remote_pending_ = false;
  caf::execution_unit* context_ = nullptr;
  std::unique_ptr<System> system_;
};

}  // namespace antiphon
