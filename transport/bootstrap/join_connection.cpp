#include "transport/bootstrap/join_connection.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace antiphon {

JoinConnection::JoinConnection(tcp::Socket socket, Duration heartbeat_timeout)
    : socket_(std::move(socket)),
      heartbeat_timeout_(std::min<Duration>(heartbeat_timeout, std::chrono::years(1))),
      timer_(socket_.get_executor()) {}

void JoinConnection::start_heartbeats() {
  tcp::spawn(socket_.get_executor(), write_heartbeats(shared_from_this()));
}

tcp::Task<void> JoinConnection::write_heartbeats(std::shared_ptr<JoinConnection> self) {
  while (self->socket_.is_open() && !self->last_message_) {
    co_await tcp::write_message(self->socket_, {});
    if (self->socket_.is_open() && !self->last_message_) {
      self->timer_.expires_after(self->heartbeat_timeout_ / 10);
      [[maybe_unused]] const std::error_code cancelled =
          co_await tcp::AsyncOperation([&](auto handler) { self->timer_.async_wait(handler); });
    }
  }
  if (self->last_message_) {
    co_await tcp::write_message(self->socket_, *self->last_message_);
  }
}

void JoinConnection::finish(std::string message) {
  last_message_ = std::move(message);
  timer_.cancel();
}

void JoinConnection::close() noexcept {
  asio::error_code ignored;
  socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
  timer_.cancel();
}

tcp::Task<std::string> JoinConnection::read() {
  std::string message;
  while (message.empty()) {
    const tcp::TimeLimit limit(socket_, heartbeat_timeout_);
    message = co_await tcp::read_message(socket_, max_join_message_bytes);
  }
  co_return message;
}

}  // namespace antiphon
