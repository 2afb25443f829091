#pragma once

#include "actors/routing/router.hpp"
#include "runtime/loop/loop.hpp"

#include <vector>

namespace antiphon {

/// Keeps every open link from falling quiet, and finds those that have.
///
/// Silence is counted in this rank's own beats, not in time. So a rank that has been stopped, or a
/// whole job that has, accuses nobody when it goes on.
class Pulse {
 public:
  Pulse(Router& router, Loop& loop);

  /// Beats, if it is time. Returns the peers that have now been silent for too long.
  [[nodiscard]] std::vector<int> on_alarm();

  /// Whether its peer has been heard of late. A rank that hears nobody should be believed by
  /// nobody.
  [[nodiscard]] bool hears(const Port& port) const noexcept {
    return port.frames_taken() > 0 &&
           watches_[static_cast<std::size_t>(port.peer())].quiet_beats < beats_per_timeout / 2;
  }
  /// Whether this rank has just been still for so long that others may have given up on it.
  [[nodiscard]] bool has_just_lapsed() const noexcept;
  [[nodiscard]] bool has_ever_lapsed() const noexcept {
    return lapse_matters_until_ != TimePoint::min() || has_just_lapsed();
  }

 private:
  static constexpr int beats_per_timeout = 10;

  struct Watch {
    std::uint64_t received = 0;
    std::uint64_t frames_posted = 0;
    int quiet_beats = 0;
  };

  [[nodiscard]] bool is_late(TimePoint now) const noexcept;

  Router& router_;
  Loop& loop_;
  Duration interval_;
  TimePoint next_beat_;
  TimePoint lapse_matters_until_ = TimePoint::min();
  std::vector<Watch> watches_;  ///< By peer.
};

}  // namespace antiphon
