#include "actors/recovery/pulse.hpp"

namespace antiphon {

Pulse::Pulse(Router& router, Loop& loop)
    : router_(router),
      loop_(loop),
      interval_(router.settings().heartbeat_timeout.length() / beats_per_timeout),
      next_beat_(router.settings().heartbeat_timeout == no_timeout || router.size() == 1
                     ? TimePoint::max()
                     : loop.clock().now() + interval_),
      watches_(static_cast<std::size_t>(router.size())) {
  loop.set_alarm(next_beat_);
}

bool Pulse::is_late(TimePoint now) const noexcept {
  return now > next_beat_ && now - next_beat_ > interval_ * (beats_per_timeout / 2);
}

bool Pulse::has_just_lapsed() const noexcept {
  const TimePoint now = loop_.clock().now();
  return now < lapse_matters_until_ || is_late(now);
}

std::vector<int> Pulse::on_alarm() {
  std::vector<int> silent;
  if (const TimePoint now = loop_.clock().now(); now >= next_beat_) {
    if (is_late(now)) {
      lapse_matters_until_ = now + (2 * interval_);  // Time to read what has come meanwhile.
    }
    next_beat_ = now + interval_;
    router_.for_each_open_port([&](Port& port) {
      if (port.peer() == router_.rank() || port.heard_goodbye()) {
        return;
      }
      Watch& watch = watches_[static_cast<std::size_t>(port.peer())];
      // Any frame will do, so a link that is in use carries no heartbeats.
      if (port.frames_posted() == watch.frames_posted) {
        port.note(FrameKind::heartbeat);
      }
      const bool heard = port.received() != watch.received;
      watch = {port.received(), port.frames_posted(), heard ? 0 : watch.quiet_beats + 1};
      if (watch.quiet_beats > beats_per_timeout) {
        silent.push_back(port.peer());
      }
    });
  }
  loop_.set_alarm(next_beat_);
  return silent;
}

}  // namespace antiphon
