#pragma once

#include "runtime/loop/clock.hpp"
#include "transport/tcp/address.hpp"
#include "transport/tcp/task.hpp"

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

// Socket helpers for coroutines. They throw `std::system_error` if the connection fails.

namespace antiphon::tcp {

using Socket = asio::ip::tcp::socket;
using Acceptor = asio::ip::tcp::acceptor;

/// An empty address means all addresses, IPv4 and IPv6.
Acceptor listen_at(const asio::any_io_executor& executor, const SocketAddress& endpoint);
/// Takes over the descriptor of a socket that is listening at `endpoint`.
Acceptor adopt_acceptor(asio::io_context& io, const SocketAddress& endpoint, int descriptor);
/// Sets TCP_NODELAY, and keeps the socket from child processes.
void configure(Socket& socket);
[[nodiscard]] bool is_out_of_descriptors(std::error_code error) noexcept;
Task<void> connect_to(Socket& socket, SocketAddress endpoint);
/// Whether `endpoint` accepts a connection. Sends no data. Blocks for a few seconds at most.
[[nodiscard]] bool is_reachable(const SocketAddress& endpoint);

Task<std::string> read_exactly(Socket& socket, std::size_t bytes);
Task<void> write_all(Socket& socket, std::string bytes);
/// A message is a 32-bit size, followed by that many bytes.
Task<std::string> read_message(Socket& socket, std::uint32_t max_bytes = 1U << 28U);
/// `message` must stay valid until the write has ended.
Task<void> write_message(Socket& socket, std::string_view message);

Task<void> sleep_for(asio::any_io_executor executor, std::chrono::nanoseconds duration);

/// Runs `io` until `task` ends, and rethrows the task's exception. Returns false if `deadline`
/// comes first. The task is then still pending, so `io` must not be run again.
bool run_until(asio::io_context& io, Task<void> task, TimePoint deadline);

/// Closes a socket after `limit`, unless this object is destroyed first. Pending operations on the
/// socket then fail with `operation_aborted`.
class TimeLimit {
 public:
  TimeLimit(Socket& socket, std::chrono::nanoseconds limit);

 private:
  std::shared_ptr<Socket*> socket_;
  asio::steady_timer timer_;
};

}  // namespace antiphon::tcp
