#pragma once

#include "runtime/system/fork.hpp"
#include "runtime/system/log.hpp"
#include "transport/bootstrap/join_protocol.hpp"
#include "transport/newcomer.hpp"
#include "transport/tcp/connection_manager.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>

namespace antiphon {

class JoinConnection;
struct ServiceAcceptor;

/// The member's end of join_protocol.hpp. It checks newcomers on the poller's thread, so one that
/// is refused or never finishes costs the rank nothing. It passes a service's clients on to
/// `accept_service_client`.
class JoinServer : public std::enable_shared_from_this<JoinServer> {
 public:
  /// The functions are called on the poller's thread.
  struct Config : JoinConfig {
    std::string own_address;  ///< The IP address at which peers reach this rank.
    Log log;
    bool has_secret = false;  ///< If false, `secret` is random.
    /// While this returns false, newcomers are disconnected, and try their other addresses.
    std::function<bool()> is_member;
    std::function<void(std::shared_ptr<Newcomer>)> on_arrived;
    std::function<void(PeerName)> on_left;
  };

  JoinServer(TcpListener listener, Config config, std::weak_ptr<Poller> poller)
      : listener_(std::move(listener)), config_(std::move(config)), poller_(std::move(poller)) {}

  [[nodiscard]] const std::string& job_name() const noexcept { return config_.terms.job_name; }

  [[nodiscard]] const SocketAddress& endpoint() const noexcept { return listener_.endpoint; }

  // For any thread.
  void start();
  /// Returns false if the port has a service that is still accepting clients.
  [[nodiscard]] bool try_set_service(std::shared_ptr<const ServiceAcceptor> service);
  /// Closes only the port. It is for the end of the runtime, which has closed the connections.
  void close_port() noexcept;
  /// Closes the port, and disconnects the waiting newcomers.
  void close() noexcept;

 private:
  struct Tasks;
  class WaitingNewcomer;

  /// Null unless a service is accepting clients.
  [[nodiscard]] std::shared_ptr<const ServiceAcceptor> service();

  TcpListener listener_;
  const Config config_;
  std::weak_ptr<Poller> poller_;
  const ForkGuard fork_guard_;
  std::atomic<bool> is_closed_ = false;
  std::mutex service_mutex_;
  std::shared_ptr<const ServiceAcceptor> service_;
  /// Those of the newcomers that have had no answer yet. For the poller's thread.
  std::set<JoinConnection*> unanswered_;
};

}  // namespace antiphon
