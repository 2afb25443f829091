#pragma once

#include "actors/rank/rank_state.hpp"

namespace antiphon {

/// Sends `Heartbeat` to the transport actors, ten times in each heartbeat timeout, and notices when
/// this rank itself has been paused.
///
/// A peer's silence is counted in this rank's heartbeats, not in time. So a rank that has been
/// stopped, or a whole job that has, evicts nobody when it continues.
class HeartbeatTimer {
 public:
  static constexpr int heartbeats_per_timeout = 10;

  explicit HeartbeatTimer(RankState& state)
      : state_(state),
        interval_(state.settings.heartbeat_timeout.length() / heartbeats_per_timeout) {
    if (state.peers.launched_count() > 1) {
      start();
    }
  }

  /// Does nothing if the timer is running.
  void start() {
    if (next_ == TimePoint::max() && state_.settings.heartbeat_timeout != no_timeout) {
      next_ = state_.now() + interval_;
      state_.set_alarm(next_);
    }
  }

  void on_alarm() {
    if (const TimePoint now = state_.now(); now >= next_) {
      if (is_overdue(now)) {
        pause_matters_until_ = now + (2 * interval_);  // Time to read what has arrived meanwhile.
      }
      next_ = now + interval_;
      for (const auto& transport : state_.peers.transports()) {
        send(transport.address, message::Heartbeat{});
      }
    }
    state_.set_alarm(next_);
  }

  /// Whether this rank has just been paused for so long that others may have evicted it.
  [[nodiscard]] bool was_just_paused() const noexcept {
    const TimePoint now = state_.now();
    return now < pause_matters_until_ || is_overdue(now);
  }
  [[nodiscard]] bool was_ever_paused() const noexcept {
    return pause_matters_until_ != TimePoint::min() || was_just_paused();
  }

 private:
  [[nodiscard]] bool is_overdue(TimePoint now) const noexcept {
    return now > next_ && now - next_ > interval_ * (heartbeats_per_timeout / 2);
  }

  RankState& state_;
  Duration interval_;
  TimePoint next_ = TimePoint::max();
  TimePoint pause_matters_until_ = TimePoint::min();
};

}  // namespace antiphon
