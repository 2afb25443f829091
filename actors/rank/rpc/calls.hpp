#pragma once

#include "actors/operations/client_operations.hpp"
#include "actors/rank/rpc/messaging.hpp"
#include "actors/rank/rpc/service_peers.hpp"

#include <memory>
#include <unordered_map>
#include <unordered_set>

namespace antiphon {

/// The client's side of requests and replies: this rank's channels, their connections and their
/// calls.
class Calls {
 public:
  Calls(RankState& state, Messaging& messaging, ServicePeers& service_peers) noexcept
      : state_(state), messaging_(messaging), service_peers_(service_peers) {}

  void open(ChannelOperation& channel);
  /// Closes the channel once its calls have ended.
  void close(ChannelOperation& channel);
  void on_connected(ChannelOperation& channel, Peer& server, const ServiceConnection& connection);
  void on_connect_failed(ChannelOperation& channel, const Error& error);
  /// `server` is a service peer. When a rank has gone, the `Receiver` fails the calls to that rank.
  void on_peer_gone(const Peer& server);

  void post(CallOperation& call);
  void interrupt(CallOperation& call, const Interruption& why);
  void on_child_ended(CallOperation& call, Operation& child);
  void on_call_ended(PeerId server, const Frame& frame);

  void halt(const Error& cause) noexcept;

 private:
  static void connect(ChannelOperation& channel);
  void send_request(CallOperation& call, PeerId server);
  /// Gives `call` its first failure, and ends its children.
  void fail(CallOperation& call, const Error& error);
  [[nodiscard]] Error error_of_child(const CallOperation& call, const Operation& child,
                                     const Error& error) const;
  /// For a call that has no pending child.
  void finish_or_retry(CallOperation& call);
  void finish(CallOperation& call, const Error* error);

  RankState& state_;
  Messaging& messaging_;
  ServicePeers& service_peers_;
  std::unordered_set<ChannelOperation*> channels_;
  std::unordered_map<PeerId, ChannelOperation*> by_service_peer_;
  std::uint64_t calls_sent_ = 0;
  std::uint32_t clock_epoch_ = 0;
};

}  // namespace antiphon
