#pragma once

#include <antiphon/error.hpp>

#include "runtime/system/log.hpp"
#include "runtime/system/settings.hpp"
#include "transport/bootstrap/host_id.hpp"
#include "transport/secret.hpp"
#include "transport/service_connection.hpp"
#include "transport/tcp/address.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace antiphon {

class Poller;

inline constexpr std::size_t max_client_name_bytes = 256;

/// What either end of a service needs in order to make a connection.
struct ServiceConfig {
  int protocol = 0;
  Credentials credentials;
  bool has_secret = false;
  bool uses_shared_memory = false;
  TlsMode tls = TlsMode::automatic;
  ServiceLimits limits;
  HostId host;
};

/// A server's end. Its functions are called on the poller's thread.
struct ServiceAcceptor : ServiceConfig {
  std::uint64_t server_id = 0;
  Log log;
  /// Once this returns false, the listener hangs up on clients, and can take another server.
  std::function<bool()> is_accepting;
  std::function<void(std::shared_ptr<ServiceConnection>)> on_connected;
};

/// A client's end.
struct ServiceConnector : ServiceConfig {
  SocketAddress server;  ///< Its host may be a name.
  std::string client_name;
};

/// Gets a connection, or else an error. If a later attempt may succeed, the error's code is
/// `ErrorCode::peer_lost`.
using OnServiceConnected =
    std::function<void(std::shared_ptr<ServiceConnection>, std::optional<Error>)>;

/// Waits for `delay`, and makes one attempt to connect. It calls `on_end` on the poller's thread,
/// unless the poller is closed first.
void connect_to_service(Poller& poller, std::shared_ptr<const ServiceConnector> connector,
                        Duration delay, OnServiceConnected on_end);

}  // namespace antiphon
