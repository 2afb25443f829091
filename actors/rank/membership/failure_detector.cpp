#include "actors/rank/membership/failure_detector.hpp"

#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>

namespace antiphon {
namespace {

/// How long the last frames of a dead peer get to arrive, on a link that does not show its end.
constexpr std::chrono::milliseconds last_frames_grace{20};

/// Sent to the peer `name` itself, this is its eviction notice.
ControlHeader peer_down_header(PeerName name, PeerState state) noexcept {
  return {.kind = FrameKind::peer_down,
          .subject = static_cast<std::uint64_t>(name),
          .value = static_cast<std::uint64_t>(state)};
}

}  // namespace

void FailureDetector::tell_neighbours_to_connect() {
  has_connected_neighbours_ = true;
  state_.world->for_each_peer(Audience::neighbours, [this](PeerId id) {
    state_.peers.send_control(id, FrameKind::connect_neighbours);
  });
}

void FailureDetector::on_peer_added(PeerId id) {
  heartbeats_.start();
  state_.peers.send_control(
      id, FrameKind::heartbeat);  // For the peer's `lost_older_members_before_contact`.
}

bool FailureDetector::lost_older_members_before_contact() const {
  return !older_members_.empty() && std::ranges::all_of(older_members_, [this](PeerId id) {
    const Peer* const peer = state_.peers.find(id);
    return peer != nullptr && peer->departure && peer->frames_heard == 0;
  });
}

// If this rank has been paused, a peer may have evicted it and gone on with others before exiting,
// and the eviction notice may have found no room on the link. So that peer does not count as
// exited.
Departure FailureDetector::departure_for(const Peer& peer, const LinkFailure& failure) const {
  const bool has_third_rank = state_.directory.ids_given() > 2;
  switch (failure.code) {
    case ErrorCode::peer_left: {  // The peer had gone before the first connection.
      // A joined peer has only just been added, so an earlier pause does not matter.
      const bool was_paused = peer.id < state_.peers.launched_count()
                                  ? heartbeats_.was_ever_paused()
                                  : heartbeats_.was_just_paused();
      const PeerState state =
          has_third_rank && was_paused ? PeerState::partitioned : PeerState::never_connected;
      return state_.peers.announces_shutdown_to_all()
                 ? Departure{ErrorCode::peer_lost, "was lost: " + failure.reason, state}
                 : Departure{ErrorCode::peer_left, "has shut down: " + failure.reason, state};
    }
    case ErrorCode::peer_lost:
      return {failure.code, "was lost: " + failure.reason,
              !failure.hung_up                                  ? PeerState::timed_out
              : has_third_rank && heartbeats_.was_just_paused() ? PeerState::partitioned
                                                                : PeerState::exited};
    default: return {failure.code, "cannot be reached: " + failure.reason, PeerState::partitioned};
  }
}

void FailureDetector::give_up_for(Peer& peer, const LinkFailure& failure) {
  const auto reported = pending_reports_.find(peer.id);
  disconnect(peer, reported != pending_reports_.end() ? reported->second.departure
                                                      : departure_for(peer, failure));
}

void FailureDetector::on_link_failed(Peer& peer, const LinkFailure& failure) {
  if (!peer.is_disconnected) {
    give_up_for(peer, failure);
    return;
  }
  // An evicted peer on another host may have gone on with others before its link ended, and a
  // partition may have swallowed its own eviction notice.
  if (peer.departure.value().state == PeerState::timed_out &&
      state_.directory.shares_host_with(peer.id) && !departure_for(peer, failure).may_be_alive()) {
    note_exit(peer, {ErrorCode::peer_lost, "was lost: " + failure.reason, PeerState::exited});
  }
}

void FailureDetector::on_protocol_violation(Peer& peer, const char* violation) {
  give_up_for(peer, {violation});
}

void FailureDetector::on_quiet(Peer& peer, int heartbeats) {
  peer.quiet_heartbeats = heartbeats;
  if (heartbeats > HeartbeatTimer::heartbeats_per_timeout) {
    give_up_for(peer, {fmt::format("{} received no heartbeat from it for {}",
                                   state_.directory.describe(state_.peers.own_id()),
                                   seconds_text(state_.settings.heartbeat_timeout.length()))});
  }
}

void FailureDetector::on_peer_down(Peer& reporter, const Frame& frame) {
  const auto header = header_of<ControlHeader>(frame);
  const auto known = state_.directory.find(make_peer_name(header.subject));
  if (!known) {
    return;  // If this rank gets to know that peer later, its link will show the loss.
  }
  const PeerId id = *known;
  expect(id != reporter.id, "it reported its own loss");
  if (id != state_.peers.own_id()) {
    accept_report(id, header.value == static_cast<std::uint64_t>(PeerState::exited),
                  text_of(frame.body));
    return;
  }
  const bool has_come_too_late =
      reporter.frames_heard == 1 && std::ranges::count(older_members_, reporter.id) > 0;
  was_evicted_while_paused_ =
      was_evicted_while_paused_ || heartbeats_.was_just_paused() || has_come_too_late;
  disconnect(reporter, {ErrorCode::excluded,
                        fmt::format("has evicted {}, which {}", state_.directory.describe(id),
                                    text_of(frame.body)),
                        PeerState::partitioned});
}

// If two ranks have evicted each other, neither may count the other's disconnection as an exit.
void FailureDetector::on_late_frame(Peer& peer, const Frame& frame) const {
  const ControlHeader notice = peer_down_header(state_.directory.own_name(), PeerState::timed_out);
  if (PeerState& state = peer.departure.value().state;
      state == PeerState::timed_out && std::ranges::equal(frame.header, object_bytes(notice))) {
    state = PeerState::partitioned;
  }
}

void FailureDetector::accept_report(PeerId id, bool has_exited, const std::string& what_happened) {
  const Departure departure{ErrorCode::peer_lost, what_happened,
                            has_exited ? PeerState::exited : PeerState::timed_out};
  const bool was_connected = state_.peers.find(id) != nullptr;
  Peer& peer = state_.peers.connect(id);
  if (peer.is_disconnected && has_exited) {
    note_exit(peer, departure);
  } else if (peer.has_stopped_sending() || pending_reports_.contains(id)) {
    return;
  } else if (has_exited && was_connected) {
    const TimePoint due = state_.now() + last_frames_grace;
    pending_reports_.emplace(id, PendingReport{departure, due});
    state_.set_alarm(due);
    report(id, departure);
  } else {
    disconnect(peer, departure);
  }
}

void FailureDetector::disconnect(Peer& peer, Departure departure) {
  if (peer.has_stopped_sending()) {
    return;
  }
  const bool is_news = pending_reports_.erase(peer.id) == 0;
  message::Disconnect request{peer.id, nullptr};
  if (departure.state == PeerState::timed_out) {
    const ControlHeader notice =
        peer_down_header(state_.directory.name_of(peer.id), departure.state);
    request.last_frame = std::make_shared<StoredFrame>(
        Frame{object_bytes(notice), text_bytes(departure.what_happened)});
  }
  send(peer.transport, std::move(request));
  peer.is_disconnected = peer.has_sent_goodbye = peer.is_closed = true;

  // A peer that had begun to shut down has done its part in every collective that can succeed.
  if (peer.departure) {
    departure.state = PeerState::left;
  }
  peer.departure = departure;
  if (is_news &&
      (departure.state == PeerState::exited || departure.state == PeerState::timed_out)) {
    report(peer.id, departure);
  }
  on_lost_(peer);
}

void FailureDetector::note_exit(Peer& peer, const Departure& departure) {
  if (const PeerState state = peer.departure.value().state;
      state == PeerState::never_connected || state == PeerState::timed_out) {
    peer.departure = departure;
    report(peer.id, departure);
    on_lost_(peer);
  }
}

void FailureDetector::report(PeerId id, const Departure& departure) {
  state_.peers.for_each_connected([&](const Peer& peer) {
    // A rank that hears nobody must not make the others evict everybody.
    const bool is_heard =
        peer.frames_heard > 0 && peer.quiet_heartbeats < HeartbeatTimer::heartbeats_per_timeout / 2;
    if (peer.id != id && peer.id != state_.peers.own_id() && !peer.service &&
        (departure.state == PeerState::exited || is_heard)) {
      state_.peers.send_frame(peer.id,
                              peer_down_header(state_.directory.name_of(id), departure.state),
                              text_bytes(departure.what_happened));
    }
  });
}

void FailureDetector::on_alarm() {
  heartbeats_.on_alarm();
  for (auto& [id, pending] : pending_reports_) {
    if (pending.due <= state_.now()) {
      pending.due = TimePoint::max();
      send(state_.peers.connect(id).transport, message::ExpectLinkFailure{id});
    }
    state_.set_alarm(pending.due);
  }
}

}  // namespace antiphon
