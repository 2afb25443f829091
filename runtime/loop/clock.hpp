#pragma once

#include <antiphon/timeout.hpp>

#include <chrono>
#include <ctime>

namespace antiphon {

using Duration = std::chrono::nanoseconds;

/// The clock for operations' deadlines. The simulator supplies its own.
class Clock {
 public:
  virtual ~Clock() = default;
  [[nodiscard]] virtual TimePoint now() const noexcept { return TimePoint::clock::now(); }
  /// The time of the kernel's last tick, a few milliseconds ago at most. It is quicker to read.
  [[nodiscard]] virtual TimePoint coarse_now() const noexcept {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return TimePoint(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
  }
};

}  // namespace antiphon
