#include "transport/tcp/reachability.hpp"

#include "transport/tcp/sockets.hpp"

#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>

namespace antiphon::tcp {

std::optional<SocketAddress> first_reachable(const std::vector<SocketAddress>& endpoints) {
  // Time for the kernel to repeat a lost SYN twice. Two such waits fit the shortest default of the
  // launch timeout.
  constexpr std::chrono::seconds probe_limit{4};
  for (const SocketAddress& endpoint : endpoints) {
    asio::io_context io;
    Socket socket(io);
    bool is_connected = false;
    asio::co_spawn(io, connect_to(socket, endpoint),
                   [&](const std::exception_ptr& failure) { is_connected = !failure; });
    io.run_for(probe_limit);
    if (is_connected) {
      return endpoint;
    }
  }
  return std::nullopt;
}

}  // namespace antiphon::tcp
