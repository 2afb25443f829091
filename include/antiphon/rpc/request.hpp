#pragma once

#include <antiphon/message.hpp>
#include <antiphon/timeout.hpp>

#include <compare>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

namespace antiphon::rpc {

/// The number that selects a server's handler. Programs may use every 32-bit value.
struct Method {
  constexpr Method() noexcept = default;
  constexpr explicit Method(std::integral auto number) noexcept
      : value(static_cast<std::uint32_t>(number)) {}
  friend constexpr auto operator<=>(Method, Method) = default;

  std::uint32_t value = 0;
};

/// The other end of a call.
struct Peer {
  /// A server gives each connection a new id. So a client that reconnects has a new id.
  std::uint64_t id = 0;
  /// For a client, its `ChannelOptions::name`, or else its process id and IP address. For a server,
  /// its address. On a group, "rank 3".
  std::string name;
  std::optional<int> rank;  ///< Empty unless the server serves on a group.
};

/// A call, as its handler sees it. It owns the request's parts, which are in host memory.
class Request {
 public:
  /// For the library, and for tests of a handler.
  Request(Method method, Message message, std::shared_ptr<const Peer> peer, TimePoint deadline,
          std::stop_token stop_token) noexcept
      : method_(method),
        message_(std::move(message)),
        peer_(std::move(peer)),
        deadline_(deadline),
        stop_token_(std::move(stop_token)) {}

  [[nodiscard]] Method method() const noexcept { return method_; }
  [[nodiscard]] const Peer& peer() const noexcept { return *peer_; }
  /// The caller's deadline, on this process's clock. `TimePoint::max()` if the call has none.
  /// The hosts' clocks need not agree, but this may be slightly later than the client's deadline.
  [[nodiscard]] TimePoint deadline() const noexcept { return deadline_; }
  /// Gets a stop request when the caller cancels or disconnects, the deadline passes, or the server
  /// stops.
  [[nodiscard]] const std::stop_token& stop_token() const noexcept { return stop_token_; }

  [[nodiscard]] Message& message() noexcept { return message_; }
  [[nodiscard]] const Message& message() const noexcept { return message_; }
  /// Short for `message().part<T>(index)`.
  template <Element T>
  [[nodiscard]] std::span<const T> part(std::size_t index = 0) const {
    return message_.part<T>(index);
  }
  /// Short for `message().value<T>(index)`.
  template <Element T>
  [[nodiscard]] T value(std::size_t index = 0) const {
    return message_.value<T>(index);
  }

 private:
  Method method_;
  Message message_;
  std::shared_ptr<const Peer> peer_;
  TimePoint deadline_;
  std::stop_token stop_token_;
};

}  // namespace antiphon::rpc
