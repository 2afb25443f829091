#pragma once

#include "actors/rank/membership/heartbeat_timer.hpp"

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace antiphon {

/// Decides that a peer is lost, and reports it to every connected peer with `peer_down`.
///
/// No detector can tell a frozen rank from a slow one. So a silent peer is *evicted*: each rank
/// that hears the report disconnects from that peer for good, and sends it an eviction notice.
class FailureDetector {
 public:
  /// Hears of a peer that has been disconnected, and again if it proves to have exited.
  using OnLost = std::function<void(Peer&)>;

  FailureDetector(RankState& state, OnLost on_lost)
      : state_(state), on_lost_(std::move(on_lost)), heartbeats_(state) {}

  /// Makes every rank connect to its neighbours in the world, so that a report reaches all ranks,
  /// even while some have not called their first collective.
  void connect_neighbours() {
    if (!has_connected_neighbours_) [[unlikely]] {
      tell_neighbours_to_connect();
    }
  }

  void on_link_failed(Peer& peer, const LinkFailure& failure);
  void on_protocol_violation(Peer& peer, const char* violation);
  void on_quiet(Peer& peer, int heartbeats);
  void on_peer_down(Peer& reporter, const Frame& frame);
  /// A frame has come from a peer that has been disconnected.
  void on_late_frame(Peer& peer, const Frame& frame) const;
  /// Accepts another rank's report that peer `id` has exited, or else that it is silent.
  void accept_report(PeerId id, bool has_exited, const std::string& what_happened);
  void on_alarm();
  void on_peer_added(PeerId id);
  /// This rank is a newcomer, and `older` are the members that admitted it.
  void on_admitted(std::vector<PeerId> older) noexcept { older_members_ = std::move(older); }
  void forget(PeerId id) noexcept { pending_reports_.erase(id); }

  /// Whether a peer has evicted this rank when it had really been paused, and not just cut off.
  [[nodiscard]] bool was_evicted_while_paused() const noexcept { return was_evicted_while_paused_; }
  /// Whether this rank is a newcomer, and all older members have gone before any sent it a frame.
  /// They may have evicted it and gone on with others, long before it learned of its admission.
  [[nodiscard]] bool lost_older_members_before_contact() const;

 private:
  /// A reported exit that this rank's own link has yet to show, after the peer's last frames.
  struct PendingReport {
    Departure departure;
    TimePoint due;
  };

  void tell_neighbours_to_connect();
  [[nodiscard]] Departure departure_for(const Peer& peer, const LinkFailure& failure) const;
  void give_up_for(Peer& peer, const LinkFailure& failure);
  void disconnect(Peer& peer, Departure departure);
  void note_exit(Peer& peer, const Departure& departure);
  void report(PeerId id, const Departure& departure);

  RankState& state_;
  OnLost on_lost_;
  HeartbeatTimer heartbeats_;
  std::map<PeerId, PendingReport> pending_reports_;
  std::vector<PeerId> older_members_;
  bool has_connected_neighbours_ = false;
  bool was_evicted_while_paused_ = false;
};

}  // namespace antiphon
