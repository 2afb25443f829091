#pragma once

#include "runtime/loop/clock.hpp"

#include <algorithm>
#include <thread>

namespace antiphon {

/// Paces a wait for what can only be polled, as a GPU and NCCL can. It spins at first, and then
/// sleeps for a small share of the time that it has already waited.
class Backoff {
 public:
  void restart() noexcept { since_ = TimePoint::clock::now(); }

  /// Zero while it is spinning.
  [[nodiscard]] Duration nap() const noexcept {
    const Duration waited = TimePoint::clock::now() - since_;
    return waited < spin ? Duration() : std::min(waited / 32, longest_nap);
  }

  void pause() const {
    const Duration length = nap();
    length == Duration() ? std::this_thread::yield() : std::this_thread::sleep_for(length);
  }

 private:
  static constexpr Duration spin = std::chrono::microseconds(500);
  static constexpr Duration longest_nap = std::chrono::milliseconds(4);

  TimePoint since_ = TimePoint::clock::now();
};

}  // namespace antiphon
