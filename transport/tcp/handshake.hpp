#pragma once

#include "transport/secret.hpp"
#include "transport/tcp/address.hpp"

#include <utility>  // Asio 1.22 forgets it.

#include <asio/awaitable.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

// How every TCP connection begins, in every version of the protocol:
//
//     listener: "antiphon", a challenge
//     caller:   a challenge, and its proof of both
//     listener: its proof of both, or zeros
//
// Each has a fixed size, so nothing that a stranger sends is ever parsed. A failure of the
// connection throws `std::system_error`.

namespace antiphon::tcp {

using Socket = asio::ip::tcp::socket;
using Acceptor = asio::ip::tcp::acceptor;

/// What the caller makes of the listener.
enum class Greeting : std::uint8_t { trusted, other_secret, other_program };

/// The listener's part. Returns whether the caller knows `secret`, and meant to call `listener`.
asio::awaitable<bool> challenge(Socket& socket, const Secret& secret, int listener);
asio::awaitable<Greeting> respond(Socket& socket, const Secret& secret, int listener);

/// An empty address means all, of both families.
Acceptor listen_at(const asio::any_io_executor& executor, const Endpoint& endpoint);
/// Throws once the acceptor has been closed or shut down, and for want of descriptors.
asio::awaitable<Socket> accept_next(Acceptor& acceptor);
[[nodiscard]] bool lacks_descriptors(std::error_code error) noexcept;
asio::awaitable<void> connect_to(Socket& socket, Endpoint endpoint);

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
