#pragma once

#include "actors/protocol/rpc.hpp"
#include "runtime/loop/clock.hpp"

#include <optional>

namespace antiphon {

/// Converts a client's deadlines to this process's clock, without synchronised clocks.
///
/// Each request's time of arrival, minus its time of sending, is an upper bound of the offset
/// between the two clocks. The least bound so far is the estimate. So the time that a request has
/// spent in queues counts against its deadline, and a deadline is never early.
class ClientClock {
 public:
  /// `offset` is an upper bound as of `now`, if one is known.
  ClientClock(std::optional<Duration> offset, TimePoint now) noexcept
      : offset_(offset), measured_(now) {}

  [[nodiscard]] TimePoint deadline_of(const RequestHeader& request, TimePoint now) noexcept {
    if (epoch_.value_or(request.clock_epoch) != request.clock_epoch) {
      offset_.reset();
    }
    epoch_ = request.clock_epoch;

    const TimePoint sent{Duration(request.sent_ns)};
    Duration offset = offset_ ? *offset_ + ((now - measured_) / max_drift_inverse) : now - sent;
    if (now - sent <= offset) {
      offset_ = offset = now - sent;
      measured_ = now;
    }
    return request.timeout_ns == RequestHeader::max_time_ns
               ? TimePoint::max()
               : sent + offset + Duration(request.timeout_ns);
  }

 private:
  /// NTP slews each of the two clocks by at most 1 in 2,000.
  static constexpr int max_drift_inverse = 1000;

  std::optional<Duration> offset_;
  TimePoint measured_;
  std::optional<std::uint32_t> epoch_;
};

}  // namespace antiphon
