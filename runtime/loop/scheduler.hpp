#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
namespace caf {
class actor_system;
class resumable;
}  // namespace caf
// NOLINTEND(readability-identifier-naming)

namespace antiphon {

class ActorSystem;

/// A CAF actor system that has no workers: its actors run when the holder of the loop calls `run`.
///
/// Only the holder ever calls CAF. Other threads leave their mail here, under a lock that
/// ThreadSanitizer can see, as it cannot see into an uninstrumented CAF's mailboxes.
class Scheduler {
 public:
  /// Mails an actor.
  using Send = std::function<void()>;

  /// Keeps one message that would have been next anyway, and so needs no mailbox.
  class Courier {
   public:
    virtual ~Courier() = default;
    /// Calls the handler of the message's actor.
    virtual void deliver() = 0;
  };

  Scheduler();
  ~Scheduler();

  /// Calls `spawn` with the actor system. Nobody may be driving the loop.
  void set_up(const std::function<void(caf::actor_system&)>& spawn);

  /// For a thread without the loop.
  void leave_mail(Send send);
  /// Puts what was left into the mailboxes. For the holder of the loop.
  void deliver_mail();

  /// Whether no actor has mail, nor is being resumed. For the holder of the loop.
  [[nodiscard]] bool is_idle() const noexcept { return !is_resuming_ && !has_local_work(); }
  /// Has `run` begin with `courier`. Only while it is idle.
  void run_first(Courier& courier) noexcept { courier_ = &courier; }

  /// Resumes each actor that has mail, and those that they mail, up to a bound. Returns whether
  /// there was any. For the holder of the loop.
  bool run();
  /// Whether `run` stopped at its bound. For the holder of the loop.
  [[nodiscard]] bool has_local_work() const noexcept {
    return courier_ != nullptr || !local_.empty();
  }
  /// Whether a thread without the loop has left mail. For any thread.
  [[nodiscard]] bool has_remote_work() const noexcept { return remote_pending_.load(); }

  /// Ends the actor system, whose actors must have been told to quit.
  void stop() noexcept;

  /// For CAF: `actor`, which now holds one more reference, has mail.
  void enqueue(caf::resumable* actor);

 private:
  void resume_next();
  void end_system() noexcept;

  Courier* courier_ = nullptr;
  bool is_resuming_ = false;
  std::vector<caf::resumable*> local_;  ///< Each actor at most once.
  std::vector<Send> remote_;            ///< At most one for each call of the program's.
  std::mutex remote_mutex_;
  std::atomic<bool> remote_pending_ = false;
  std::unique_ptr<ActorSystem> system_;
};

}  // namespace antiphon
