#include "runtime/loop/spinner.hpp"

#include <algorithm>
#include <chrono>

namespace antiphon {
namespace {

/// Longer than the gap between two chunks, so that a running transfer never yields.
constexpr std::chrono::microseconds spin_before_yielding{20};

// From `antiphon-bench --scenarios busy_core`.
/// After a slow yield, threads do not yield for this many times the time that it lost.
constexpr int contention_factor = 100;
constexpr std::chrono::seconds max_contention{1};
/// How long a thread spins if it may not yield, or if spinning uses up a quota.
constexpr std::chrono::microseconds short_spin{50};

}  // namespace

bool Spinner::after_idle_turns() noexcept {
  const TimePoint now = TimePoint::clock::now();
  if (idle_turns_ == turns_per_clock_reading) {
    idle_since_ = now;
  }
  const Duration idle = now - idle_since_;
  const bool is_contended = now < policy_.contended_until_.load(std::memory_order_relaxed);
  if (idle >= limit_ || now >= deadline_ ||
      ((is_contended || policy_.is_throttled_) && idle >= short_spin)) {
    return false;
  }
  if (idle > spin_before_yielding && !is_contended && !policy_.is_oversubscribed()) {
    if (const Duration lost = timed_yield(); lost > slow_yield) {
      policy_.contended_until_.store(
          now + lost + std::min<Duration>(contention_factor * lost, max_contention),
          std::memory_order_relaxed);
    }
  }
  return true;
}

}  // namespace antiphon
