#pragma once

#include <antiphon/timeout.hpp>

#include <chrono>

namespace antiphon {

using Duration = std::chrono::nanoseconds;

/// The time by which operations' deadlines are measured. A simulation brings its own.
class Clock {
 public:
  virtual ~Clock() = default;
  [[nodiscard]] virtual TimePoint now() const noexcept { return TimePoint::clock::now(); }
};

}  // namespace antiphon
