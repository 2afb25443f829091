#pragma once

#include <chrono>

namespace antiphon {

using TimePoint = std::chrono::steady_clock::time_point;

/// A length of time, from any `std::chrono::duration`. It saturates instead of overflowing, so
/// `hours::max()` means "never". A negative length, or NaN, means "already over".
class Timeout {
 public:
  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> length) noexcept {
    constexpr std::chrono::duration<double> century = std::chrono::years(100);
    const std::chrono::duration<double> seconds = length;
    if (seconds.count() >= century.count()) {  // Between durations, `>=` holds for NaN.
      length_ = std::chrono::nanoseconds::max();
    } else if (seconds.count() >= 0) {
      length_ = std::chrono::ceil<std::chrono::nanoseconds>(length);
    }
  }

  [[nodiscard]] constexpr std::chrono::nanoseconds length() const noexcept { return length_; }

  /// The deadline of a timeout that begins at `start`.
  [[nodiscard]] constexpr TimePoint after(TimePoint start) const noexcept {
    return length_ == std::chrono::nanoseconds::max() ? TimePoint::max() : start + length_;
  }

  friend constexpr bool operator==(Timeout, Timeout) = default;

 private:
  std::chrono::nanoseconds length_{-1};
};

inline constexpr Timeout no_timeout = std::chrono::nanoseconds::max();

}  // namespace antiphon
