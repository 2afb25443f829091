#pragma once

#include "transport/tcp/address.hpp"

#include <utility>
// Asio 1.22 needs that header before its own.
#include <asio/awaitable.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

#include <chrono>
#include <memory>
#include <string>

// Sockets, for coroutines. A failure of the connection throws `std::system_error`.

namespace antiphon::tcp {

using Socket = asio::ip::tcp::socket;
using Acceptor = asio::ip::tcp::acceptor;

/// An empty address means all, of both families.
Acceptor listen_at(const asio::any_io_executor& executor, const SocketAddress& endpoint);
/// Throws once the acceptor has been closed or shut down, and for want of descriptors.
asio::awaitable<Socket> accept_next(Acceptor& acceptor);
[[nodiscard]] bool lacks_descriptors(std::error_code error) noexcept;
asio::awaitable<void> connect_to(Socket& socket, SocketAddress endpoint);

asio::awaitable<std::string> read_exactly(Socket& socket, std::size_t bytes);
asio::awaitable<void> write_all(Socket& socket, std::string bytes);
asio::awaitable<void> pause(asio::any_io_executor executor, std::chrono::nanoseconds duration);

/// Fails what is pending on a socket with `operation_aborted` after a time, unless it is destroyed.
class TimeLimit {
 public:
  TimeLimit(Socket& socket, std::chrono::nanoseconds limit);

 private:
  std::shared_ptr<Socket*> socket_;
  asio::steady_timer timer_;
};

}  // namespace antiphon::tcp
