#include "transport/tcp/sockets.hpp"

#include "runtime/system/fork.hpp"

#include <asio/ip/v6_only.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>

#include <fcntl.h>
#include <netinet/tcp.h>

#include <array>
#include <cstring>
#include <optional>

namespace antiphon::tcp {
namespace {

/// A child process of a rank must not keep the rank's connections open.
void keep_to_this_process(int socket) {
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  close_on_fork(socket);
}

asio::ip::tcp::endpoint native(const SocketAddress& endpoint) {
  return {asio::ip::make_address(endpoint.address), static_cast<std::uint16_t>(endpoint.port)};
}

}  // namespace

void configure(Socket& socket) {
  keep_to_this_process(socket.native_handle());
  const int yes = 1;  // If the connection has already closed, the first read reports that.
  setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}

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
  // The previous job's connections may still be in TIME_WAIT.
  acceptor.set_option(Acceptor::reuse_address(true));
  acceptor.bind(native(own));
  acceptor.listen();
  return acceptor;
}

Acceptor adopt_acceptor(asio::io_context& io, const SocketAddress& endpoint, int descriptor) {
  return {io, native(endpoint).protocol(), descriptor};
}

bool is_out_of_descriptors(std::error_code error) noexcept {
  return error == asio::error::no_descriptors ||
         error == std::error_code(ENFILE, asio::system_category());
}

Task<void> connect_to(Socket& socket, SocketAddress endpoint) {
  socket.open(native(endpoint).protocol());
  configure(socket);
  throw_if(co_await AsyncOperation(
      [&](auto handler) { socket.async_connect(native(endpoint), handler); }));
  // TCP lets a socket connect to itself, if its ephemeral port happens to be the target port.
  if (socket.local_endpoint() == native(endpoint)) {
    socket.set_option(Socket::linger(true, 0));
    throw std::system_error(asio::error::connection_refused);
  }
}

bool is_reachable(const SocketAddress& endpoint) try {
  // Long enough for the kernel to repeat a lost SYN twice. Two such waits fit in the shortest
  // default launch timeout.
  constexpr std::chrono::seconds limit{4};
  asio::io_context io;
  Socket socket(io);
  return run_until(io, connect_to(socket, endpoint), TimePoint::clock::now() + limit);
} catch (const std::system_error&) {
  return false;
}

Task<std::string> read_exactly(Socket& socket, std::size_t bytes) {
  std::string text(bytes, '\0');
  throw_if(co_await AsyncOperation(
      [&](auto handler) { asio::async_read(socket, asio::buffer(text), handler); }));
  co_return text;
}

Task<void> write_all(Socket& socket, std::string bytes) {
  throw_if(co_await AsyncOperation(
      [&](auto handler) { asio::async_write(socket, asio::buffer(bytes), handler); }));
}

Task<std::string> read_message(Socket& socket, std::uint32_t max_bytes) {
  std::uint32_t bytes = 0;
  const std::string prefix = co_await read_exactly(socket, sizeof bytes);
  std::memcpy(&bytes, prefix.data(), sizeof bytes);
  if (bytes > max_bytes) {
    throw std::system_error(asio::error::message_size);
  }
  co_return co_await read_exactly(socket, bytes);
}

Task<void> write_message(Socket& socket, std::string_view message) {
  const auto bytes = static_cast<std::uint32_t>(message.size());
  const std::array buffers{asio::buffer(&bytes, sizeof bytes),
                           asio::buffer(message.data(), message.size())};
  throw_if(
      co_await AsyncOperation([&](auto handler) { asio::async_write(socket, buffers, handler); }));
}

bool run_until(asio::io_context& io, Task<void> task, TimePoint deadline) {
  const auto outcome = std::make_shared<std::optional<std::exception_ptr>>();
  spawn(io.get_executor(), std::move(task),
        [outcome](const std::exception_ptr& thrown) { *outcome = thrown; });
  io.restart();
  while (!*outcome && io.run_one_until(deadline) > 0) {
  }
  if (*outcome && **outcome) {
    std::rethrow_exception(**outcome);
  }
  return outcome->has_value();
}

Task<void> sleep_for(asio::any_io_executor executor, std::chrono::nanoseconds duration) {
  asio::steady_timer timer(executor, duration);
  throw_if(co_await AsyncOperation([&](auto handler) { timer.async_wait(handler); }));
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
