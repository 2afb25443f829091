#pragma once

#include "transport/bootstrap/join_protocol.hpp"
#include "transport/tcp/sockets.hpp"

#include <memory>
#include <optional>
#include <string>

namespace antiphon {

/// Either end of the connection on which a newcomer waits. Only its executor's thread may use it.
class JoinConnection : public std::enable_shared_from_this<JoinConnection> {
 public:
  JoinConnection(tcp::Socket socket, Duration heartbeat_timeout);

  [[nodiscard]] tcp::Socket& socket() noexcept { return socket_; }

  /// Sends heartbeats until `finish` or `close`. Nothing else may write to the socket meanwhile.
  void start_heartbeats();
  /// Sends `message` instead of the next heartbeat, at once, and nothing after it.
  void finish(std::string message);
  void close() noexcept;

  /// The next message that is not a heartbeat. Throws `std::system_error` if the connection fails,
  /// or is silent for the heartbeat timeout.
  tcp::Task<std::string> read();

 private:
  static tcp::Task<void> write_heartbeats(std::shared_ptr<JoinConnection> self);

  tcp::Socket socket_;
  Duration heartbeat_timeout_;
  asio::steady_timer timer_;
  std::optional<std::string> last_message_;
};

}  // namespace antiphon
