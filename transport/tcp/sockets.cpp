#include "transport/tcp/sockets.hpp"

#include "runtime/system/fork.hpp"

#include <asio/ip/v6_only.hpp>
#include <asio/read.hpp>
#include <asio/redirect_error.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>

#include <fcntl.h>
#include <netinet/tcp.h>

namespace antiphon::tcp {

namespace {

/// A process that a rank starts must not keep its connections open.
void keep_to_this_process(int socket) {
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  withhold_from_children(socket);
}

void prepare(Socket& socket) {
  keep_to_this_process(socket.native_handle());
  const int yes = 1;  // If the connection has gone, the first read will tell.
  setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}

asio::ip::tcp::endpoint native(const SocketAddress& endpoint) {
  return {asio::ip::make_address(endpoint.address), static_cast<std::uint16_t>(endpoint.port)};
}

}  // namespace

Acceptor listen_at(const asio::any_io_executor& executor, const SocketAddress& endpoint) {
  Acceptor acceptor(executor);
  SocketAddress own = endpoint;
  if (own.address.empty()) {
    asio::error_code no_ipv6;
    acceptor.open(asio::ip::tcp::v6(), no_ipv6);  // NOLINT(bugprone-unused-return-value)
    own.address = no_ipv6 ? "0.0.0.0" : "::";
  }
  if (acceptor.is_open()) {
    acceptor.set_option(asio::ip::v6_only(false));
  } else {
    acceptor.open(native(own).protocol());
  }
  keep_to_this_process(acceptor.native_handle());
  acceptor.set_option(Acceptor::reuse_address(true));  // The last job's connections may linger.
  acceptor.bind(native(own));
  acceptor.listen();
  return acceptor;
}

asio::awaitable<Socket> accept_next(Acceptor& acceptor) {
  while (true) {
    asio::error_code error;
    Socket socket =
        co_await acceptor.async_accept(asio::redirect_error(asio::use_awaitable, error));
    if (!error) {
      prepare(socket);
      co_return socket;
    }
    if (!acceptor.is_open() || error == asio::error::invalid_argument || lacks_descriptors(error)) {
      throw std::system_error(error);
    }
    co_await pause(acceptor.get_executor(), std::chrono::milliseconds(50));
  }
}

bool lacks_descriptors(std::error_code error) noexcept {
  return error == asio::error::no_descriptors ||
         error == std::error_code(ENFILE, asio::system_category());
}

asio::awaitable<void> connect_to(Socket& socket, SocketAddress endpoint) {
  socket.open(native(endpoint).protocol());
  prepare(socket);
  co_await socket.async_connect(native(endpoint), asio::use_awaitable);
  // TCP lets a socket connect to itself, if it happens to be given the port that it is calling.
  if (socket.local_endpoint() == native(endpoint)) {
    socket.set_option(Socket::linger(true, 0));
    throw std::system_error(asio::error::connection_refused);
  }
}

asio::awaitable<std::string> read_exactly(Socket& socket, std::size_t bytes) {
  std::string text(bytes, '\0');
  co_await asio::async_read(socket, asio::buffer(text), asio::use_awaitable);
  co_return text;
}

asio::awaitable<void> write_all(Socket& socket, std::string bytes) {
  co_await asio::async_write(socket, asio::buffer(bytes), asio::use_awaitable);
}

asio::awaitable<void> pause(asio::any_io_executor executor, std::chrono::nanoseconds duration) {
  asio::steady_timer timer(executor, duration);
  co_await timer.async_wait(asio::use_awaitable);
}

TimeLimit::TimeLimit(Socket& socket, std::chrono::nanoseconds limit)
    : socket_(std::make_shared<Socket*>(&socket)), timer_(socket.get_executor(), limit) {
  timer_.async_wait([watched = std::weak_ptr(socket_)](const asio::error_code& /*cancelled*/) {
    if (const auto overdue = watched.lock()) {
      asio::error_code ignored;
      (*overdue)->close(ignored);  // NOLINT(bugprone-unused-return-value)
    }
  });
}

}  // namespace antiphon::tcp
