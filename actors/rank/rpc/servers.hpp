#pragma once

#include "actors/rank/rpc/service_peers.hpp"
#include "actors/rank/rpc/session.hpp"

#include <map>
#include <memory>
#include <vector>

namespace antiphon {

/// The server's side of requests and replies: this rank's servers, from their start until they are
/// drained or stopped, and a `Session` for each of their clients.
class Servers {
 public:
  Servers(RankState& state, Messaging& messaging, ServicePeers& service_peers) noexcept
      : state_(state), messaging_(messaging), service_peers_(service_peers) {}

  void start(ServeOperation& serve);
  void drain(DrainOperation& drain);
  /// Stops the server. A cancellation is its regular end.
  void stop(ServeOperation& serve, const Error& cause);
  void interrupt(DrainOperation& drain, const Interruption& why);
  static void interrupt(ServedCall& call, const Interruption& why);

  void on_client_connected(ServeOperation& serve, PeerId client,
                           const ServiceConnection& connection);
  void on_peer_gone(PeerId client);
  void on_call_cancelled(PeerId client, const ControlHeader& header);
  void on_handler_done(ServedCall& call);
  /// `child` is a session's receive, or a served call's answer.
  void on_child_ended(Operation& child);

  void halt() noexcept;

 private:
  struct Server {
    std::shared_ptr<ServeOperation> serve;
    std::map<PeerId, std::shared_ptr<Session>> sessions;  ///< Those that need their clients.
    std::size_t session_count = 0;  ///< With those that only wait for a handler.
    std::vector<std::shared_ptr<DrainOperation>> drains;
  };

  void add_session(Server& server, Session::Client client);
  /// Calls `visit` for each session of `server`, and removes the sessions that are over.
  void visit_sessions(const Server& server, void (Session::*visit)());
  /// The sessions of `client`, at all servers.
  [[nodiscard]] std::vector<std::shared_ptr<Session>> sessions_of(PeerId client) const;
  /// Lets the client go once the session no longer needs it, and removes a session that is over.
  void update_session(const Session& session);
  /// Ends a server that has no session left and is being drained, or forgets one that has stopped.
  void remove_server_if_ended(const ServeOperation& serve);

  RankState& state_;
  Messaging& messaging_;
  ServicePeers& service_peers_;
  /// By the serial of the `ServeOperation`. A stopped server stays until its sessions are over.
  std::map<std::uint64_t, Server> servers_;
  std::uint64_t sessions_started_ = 0;
};

}  // namespace antiphon
