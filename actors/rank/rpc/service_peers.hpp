#pragma once

#include "actors/rank/rank_state.hpp"
#include "transport/service_connection.hpp"

#include <map>
#include <utility>
#include <vector>

namespace antiphon {

/// The *service peers*: the clients of this rank's listeners, and the servers that its channels
/// have connected to. They are in no group, and no other rank hears of them.
///
/// Only a server says goodbye. The client then hangs up, as it does whenever it is done.
class ServicePeers {
 public:
  explicit ServicePeers(RankState& state) noexcept : state_(state) {}

  Peer& add(const ServiceConnection& connection);

  /// Throws `ProtocolViolation` if `frame` is none of the frames that calls need.
  static void check(const ServicePeer& sender, const Frame& frame);
  void on_quiet(Peer& peer, const ServicePeer& service, int heartbeats);

  /// Sends a client its last frame, and disconnects it unless it hangs up soon.
  void say_goodbye(Peer& client);
  void on_alarm();

  /// Stops all traffic with `peer`. The next poll ends its operations.
  void disconnect(Peer& peer, Departure departure);
  [[nodiscard]] bool has_departures() const noexcept {
    return !disconnected_.empty() || !ended_.empty();
  }
  /// For the start of a poll. Calls `end_operations(peer)` for each peer that has been disconnected
  /// since the last poll. At the next poll it calls `forget(id)`, and closes the link.
  void on_poll(const std::function<void(Peer&)>& end_operations,
               const std::function<void(PeerId)>& forget);

 private:
  RankState& state_;
  std::map<PeerId, TimePoint> hang_up_deadlines_;
  std::vector<PeerId> disconnected_;
  std::vector<PeerId> ended_;
};

}  // namespace antiphon
