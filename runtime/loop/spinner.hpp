#pragma once

#include "runtime/loop/clock.hpp"

#include <atomic>
#include <thread>
#include <utility>

namespace antiphon {

/// Tells the processor that this thread is spinning.
inline void cpu_relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// How the threads of one rank use the processor while they wait.
class SpinPolicy {
 public:
  /// `is_oversubscribed`: ranks outnumber cores, so the awaited peer may need this one.
  /// `is_throttled`: a CPU quota would be used up by spinning.
  SpinPolicy(bool is_oversubscribed, bool is_throttled) noexcept
      : is_oversubscribed_(is_oversubscribed), is_throttled_(is_throttled) {}

  [[nodiscard]] bool is_oversubscribed() const noexcept {
    return is_oversubscribed_.load(std::memory_order_relaxed);
  }
  void set_oversubscribed(bool is_oversubscribed) noexcept {
    is_oversubscribed_.store(is_oversubscribed, std::memory_order_relaxed);
  }

 private:
  friend class Spinner;

  std::atomic<bool> is_oversubscribed_;
  const bool is_throttled_;
  /// Until then a busy thread is taken to share the core, and a yield would lose a time slice.
  std::atomic<TimePoint> contended_until_ = TimePoint::min();
  /// The last yield let another thread run, which may be the awaited peer. So the next comes early.
  std::atomic<bool> shares_core_ = false;
  std::atomic<unsigned> futile_spins_ = 0;
};

/// A yield that takes longer has given a time slice to a busy thread.
inline constexpr std::chrono::microseconds slow_yield{500};

/// Yields the core, and returns how long it took to get the core back.
inline Duration timed_yield() noexcept {
  const TimePoint start = TimePoint::clock::now();
  std::this_thread::yield();
  return TimePoint::clock::now() - start;
}

/// Paces one polling loop, and decides when its thread should sleep instead.
class Spinner {
 public:
  /// The loop ends when it has been idle for `limit`, or at `deadline`.
  Spinner(SpinPolicy& policy, Duration limit, TimePoint deadline) noexcept
      : policy_(policy), limit_(limit), deadline_(deadline) {}

  /// Returns whether to go on.
  bool after_turn(bool made_progress) noexcept {
    if (made_progress) {
      if (std::exchange(idle_turns_, 0) >= turns_per_clock_reading) {
        policy_.futile_spins_.store(0, std::memory_order_relaxed);
      }
      return deadline_ == TimePoint::max() || TimePoint::clock::now() < deadline_;
    }
    policy_.is_oversubscribed() ? std::this_thread::yield() : cpu_relax();
    // Reading the clock costs as much as a turn, and most waits end before the time matters.
    return ++idle_turns_ % turns_per_clock_reading != 0 || after_idle_turns();
  }

 private:
  static constexpr unsigned turns_per_clock_reading = 16;

  bool after_idle_turns() noexcept;

  SpinPolicy& policy_;
  Duration limit_;
  TimePoint deadline_;
  unsigned idle_turns_ = 0;
  TimePoint idle_since_;
};

}  // namespace antiphon
