#include "runtime/loop/spinner.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <utility>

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

/// After so many such spins in a row have been futile, only one wait in `spin_retry_interval`
/// spins. The awaited peer is then probably waiting for this very core (`antiphon-bench-rpc`,
/// beside a busy process).
constexpr unsigned max_futile_spins = 4;
constexpr unsigned spin_retry_interval = 32;

/// Whether this thread has lost its core to another thread since the last call.
bool was_switched_out() noexcept {
  thread_local long known_switches = 0;
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return std::exchange(known_switches, usage.ru_nivcsw) != usage.ru_nivcsw;
}

}  // namespace

bool Spinner::after_idle_turns() noexcept {
  const TimePoint now = TimePoint::clock::now();
  if (idle_turns_ == turns_per_clock_reading) {
    idle_since_ = now;
  }
  const Duration idle = now - idle_since_;
  const bool is_contended = now < policy_.contended_until_.load(std::memory_order_relaxed);
  if (idle >= limit_ || now >= deadline_) {
    return false;
  }
  if (is_contended || policy_.is_throttled_) {
    const unsigned futile = policy_.futile_spins_.load(std::memory_order_relaxed);
    if (idle >= short_spin || (futile >= max_futile_spins && futile % spin_retry_interval != 0)) {
      policy_.futile_spins_.store(futile + 1, std::memory_order_relaxed);
      return false;
    }
  }
  const bool shares_core = policy_.shares_core_.load(std::memory_order_relaxed);
  if ((shares_core || idle > spin_before_yielding) && !is_contended &&
      !policy_.is_oversubscribed()) {
    const Duration lost = timed_yield();
    policy_.shares_core_.store(was_switched_out(), std::memory_order_relaxed);
    if (lost > slow_yield) {
      policy_.contended_until_.store(
          now + lost + std::min<Duration>(contention_factor * lost, max_contention),
          std::memory_order_relaxed);
    }
  }
  return true;
}

}  // namespace antiphon
