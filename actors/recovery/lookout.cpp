#include "actors/recovery/lookout.hpp"

#include "runtime/system/text.hpp"

#include <fmt/core.h>

namespace antiphon {

namespace {

/// How long the last frames of a dead peer get to arrive, on a link that does not show its end.
constexpr std::chrono::milliseconds rumour_grace{20};
constexpr int dropped_frames_per_turn = 32;

NoteHead obituary_of(int peer, Fate fate) noexcept {
  return {.kind = FrameKind::obituary,
          .subject = static_cast<std::uint64_t>(peer),
          .value = static_cast<std::uint64_t>(fate)};
}

/// What a peer is to `own_peer`, once it has left it the last word `what_happened`.
Departure estrangement(int own_peer, std::string_view what_happened) {
  return {ErrorCode::excluded,
          fmt::format("has given up on rank {} of the world, which {}", own_peer, what_happened),
          Fate::estranged};
}

}  // namespace

void Lookout::call_neighbours() {
  rallied_ = true;
  world_->for_each_peer(Tell::neighbours,
                        [this](int peer) { router_.port(peer).note(FrameKind::rally); });
}

// After a lapse, a peer that has gone may first have gone on with others, and its last word may
// have found no room. So it does not count as having exited.
Departure Lookout::departure_by(const LinkFailure& failure) const {
  const bool has_others = router_.size() > 2;
  switch (failure.code) {
    case ErrorCode::peer_left: {
      // The peer had gone before the first connection.
      const Fate fate = has_others && pulse_.has_ever_lapsed() ? Fate::estranged : Fate::vanished;
      return !router_.announces_shutdown_to_all()
                 ? Departure{ErrorCode::peer_left, "has shut down: " + failure.reason, fate}
                 : Departure{ErrorCode::peer_lost, "was lost: " + failure.reason, fate};
    }
    case ErrorCode::peer_lost:
      return {failure.code, "was lost: " + failure.reason,
              !failure.hung_up                         ? Fate::silent
              : has_others && pulse_.has_just_lapsed() ? Fate::estranged
                                                       : Fate::exited};
    default: return {failure.code, "cannot be called: " + failure.reason, Fate::estranged};
  }
}

void Lookout::on_link_failure(Port& port, const LinkFailure& failure) {
  const auto rumour = rumours_.find(port.peer());
  give_up(port, rumour != rumours_.end() ? rumour->second.departure : departure_by(failure));
  if (port.link().failure() != nullptr) {
    port.bury();
  }
}

void Lookout::on_obituary(Port& from, const Frame& frame) {
  const auto note = header_of<NoteHead>(frame);
  expect(note.subject < static_cast<std::uint64_t>(router_.size()) &&
             static_cast<int>(note.subject) != from.peer(),
         "it reported the loss of a rank that cannot be");
  const auto peer = static_cast<int>(note.subject);
  if (peer == router_.rank()) {
    was_rightly_excluded_ = was_rightly_excluded_ || pulse_.has_just_lapsed();
    give_up(from, estrangement(peer, text_of(frame.body)));
  } else {
    believe(peer, note.value == static_cast<std::uint64_t>(Fate::exited), text_of(frame.body));
  }
}

void Lookout::believe(int peer, bool exited, const std::string& what_happened) {
  const Departure departure{ErrorCode::peer_lost, what_happened,
                            exited ? Fate::exited : Fate::silent};
  const bool has_link = router_.find_port(peer) != nullptr;
  Port& port = router_.port(peer);
  if (port.severed() && exited) {
    learn_of_exit(port, departure);
  } else if (port.heard_goodbye() || rumours_.contains(peer)) {
    return;
  } else if (exited && has_link) {
    const TimePoint due = port.link().reports_eof_after_data() ? TimePoint::max()
                                                               : loop_.clock().now() + rumour_grace;
    rumours_.emplace(peer, Rumour{departure, due});
    loop_.set_alarm(due);
    announce(peer, departure);
  } else {
    give_up(port, departure);
  }
}

void Lookout::give_up(Port& port, Departure departure) {
  if (port.heard_goodbye()) {
    return;
  }
  const int peer = port.peer();
  const bool is_news = rumours_.erase(peer) == 0;
  if (departure.fate == Fate::silent) {
    const NoteHead last_word = obituary_of(peer, departure.fate);
    port.sever(Frame{object_bytes(last_word), text_bytes(departure.what_happened)});
  } else {
    port.sever();
  }
  // One that had begun to close has done its part in every collective that can succeed.
  if (port.departure()) {
    departure.fate = Fate::left;
  }
  port.note_departure(departure);
  if (is_news && (departure.fate == Fate::exited || departure.fate == Fate::silent)) {
    announce(peer, departure);
  }
  on_lost_(port);
}

void Lookout::learn_of_exit(Port& port, const Departure& departure) {
  if (const Fate fate = port.departure()->fate; fate == Fate::vanished || fate == Fate::silent) {
    port.note_departure(departure);
    announce(port.peer(), departure);
    on_lost_(port);
  }
}

void Lookout::announce(int peer, const Departure& departure) {
  router_.for_each_open_port([&](Port& port) {
    if (port.peer() != peer && port.peer() != router_.rank() &&
        (departure.fate == Fate::exited || pulse_.hears(port))) {
      port.send(obituary_of(peer, departure.fate), text_bytes(departure.what_happened));
    }
  });
}

void Lookout::sift(Port& port) {
  const LinkFailure* const end = port.link().failure();
  for (int count = 0; count < dropped_frames_per_turn; ++count) {
    const Frame* const frame = port.link().peek();
    if (frame == nullptr && end != nullptr) {
      port.bury();
      // Between hosts, it may have gone on with others, and a cut may have swallowed its last word.
      const Departure departure = departure_by(*end);
      if (port.departure()->fate == Fate::silent && world_->shares_host_with(port.peer()) &&
          !departure.may_be_alive()) {
        learn_of_exit(port, {ErrorCode::peer_lost, "was lost: " + end->reason, Fate::exited});
      }
    }
    if (frame == nullptr) {
      return;
    }
    const NoteHead last_word = obituary_of(router_.rank(), Fate::silent);
    if (port.departure()->fate == Fate::silent &&
        std::ranges::equal(frame->header, object_bytes(last_word))) {
      Departure mutual = *port.departure();
      mutual.fate = Fate::estranged;
      port.note_departure(std::move(mutual));
    }
    port.pop();
  }
}

void Lookout::on_alarm() {
  for (const int peer : pulse_.on_alarm()) {
    on_link_failure(
        router_.port(peer),
        {fmt::format("rank {} of the world heard nothing from it for {}", router_.rank(),
                     seconds_text(router_.settings().heartbeat_timeout.length()))});
  }
  const TimePoint now = loop_.clock().now();
  for (auto next = rumours_.begin(); next != rumours_.end();) {
    auto& [peer, rumour] = *next++;
    Port& port = router_.port(peer);
    if (port.heard_goodbye()) {
      rumours_.erase(int{peer});
    } else if (rumour.due <= now && port.peek() == nullptr) {
      give_up(port, rumour.departure);
    } else {
      rumour.due = rumour.due <= now ? now + rumour_grace : rumour.due;
      loop_.set_alarm(rumour.due);
    }
  }
}

}  // namespace antiphon
