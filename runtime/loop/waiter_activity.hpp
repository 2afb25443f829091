#pragma once

#include <atomic>

namespace antiphon {

/// Tracks the program's threads that wait for futures. Such a thread runs the loop itself, so the
/// background thread stays out of its way. Thread-safe.
class WaiterActivity {
 public:
  // What the program's threads do.

  void begin_wait() noexcept { waiting_.fetch_add(1, std::memory_order_relaxed); }
  /// A thread stops running the loop: to go on with the program, or else to sleep.
  void end_wait(bool stays_awake) noexcept {
    has_waited_.store(stays_awake, std::memory_order_relaxed);
    if (!stays_awake) {
      is_waiter_asleep_.store(true, std::memory_order_relaxed);
    }
    waiting_.fetch_sub(1);
  }
  /// A thread will soon wait again.
  void note_active() noexcept { has_waited_.store(true, std::memory_order_relaxed); }
  /// A future has completed, which may be that of a sleeping thread.
  void note_completion() noexcept { is_waiter_asleep_.store(false, std::memory_order_relaxed); }

  /// Called when a collective or a receive returns. If its future is ready already, the next wait
  /// does not run the loop, but must still count as a wait. Otherwise the background thread would
  /// go to sleep, and each frame from a peer would wake it.
  void note_call_returned(bool is_ready) noexcept {
    is_last_call_ready_.store(is_ready, std::memory_order_relaxed);
  }
  void note_wait_on_ready_future() noexcept {
    if (is_last_call_ready_.load(std::memory_order_relaxed)) {
      note_call_returned(false);
      note_active();
    }
  }

  // What the background thread asks.

  /// Whether a thread is running the loop in a wait.
  [[nodiscard]] bool is_waiting() const noexcept { return waiting_.load() > 0; }
  /// Whether a thread has waited since the last `take_recent_wait`, and has stayed awake.
  [[nodiscard]] bool has_recent_wait() const noexcept {
    return has_waited_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool take_recent_wait() noexcept { return has_waited_.exchange(false); }
  /// Whether a thread has gone to sleep in a wait, and no future has completed since.
  [[nodiscard]] bool is_waiter_asleep() const noexcept {
    return is_waiter_asleep_.load(std::memory_order_relaxed);
  }

 private:
  std::atomic<int> waiting_ = 0;
  std::atomic<bool> has_waited_ = false;
  std::atomic<bool> is_last_call_ready_ = false;
  std::atomic<bool> is_waiter_asleep_ = false;
};

}  // namespace antiphon
