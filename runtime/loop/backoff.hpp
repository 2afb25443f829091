#pragma once

#include "runtime/loop/clock.hpp"

#include <algorithm>
#include <thread>

namespace antiphon {

/// Paces a wait for a GPU or NCCL, which can only be polled. It spins at first, and then sleeps for
/// a small share of the time that it has already waited.
class Backoff {
 public:
  void restart() noexcept { since_ = TimePoint::clock::now(); }

  /// Zero while it is spinning.
  [[nodiscard]] Duration sleep_time() const noexcept {
    const Duration waited = TimePoint::clock::now() - since_;
    return waited < spin ? Duration() : std::min(waited / 32, max_sleep);
  }

  void pause() const {
    const Duration length = sleep_time();
    length == Duration() ? std::this_thread::yield() : std::this_thread::sleep_for(length);
  }

 private:
  static constexpr Duration spin = std::chrono::microseconds(500);
  static constexpr Duration max_sleep = std::chrono::milliseconds(4);

  TimePoint since_ = TimePoint::clock::now();
};

}  // namespace antiphon
