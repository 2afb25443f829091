#pragma once

#include "runtime/system/log.hpp"
#include "runtime/system/posix.hpp"
#include "transport/link.hpp"
#include "transport/secret.hpp"
#include "transport/tcp/address.hpp"

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

namespace antiphon {

class Poller;

/// A listening socket.
struct TcpListener {
  /// With port 0, the kernel chooses the port. An empty address means all. Throws `Error`.
  explicit TcpListener(const SocketAddress& wanted);

  Descriptor socket;
  Descriptor copy;  ///< A duplicate of `socket`, which Asio will own.
  SocketAddress endpoint;
};

/// How a process is called in the handshake: by its world rank on the links of a launch, and by its
/// `PeerName` on the links to joined peers.
using TcpName = int;

struct TcpConfig {
  TcpName self = 0;
  Credentials credentials;
  /// How long to retry a connection that fails because of the network.
  std::chrono::nanoseconds retry_time{};
  Log log;
};

/// Opens and accepts a rank's connections on the poller's thread, and queues the results as events
/// for the transport.
///
/// After the handshake, the client sends its name. The server's transport answers with
/// `accepted_byte`. If the two ranks are connecting to each other, the lower rank closes the
/// connection instead, and the client retries.
class ConnectionManager : public std::enable_shared_from_this<ConnectionManager> {
 public:
  static constexpr char accepted_byte = '+';

  /// An authenticated connection, the failure of `connect`, or the result of `probe`.
  struct Event {
    enum class Kind : std::uint8_t { incoming, outgoing, probe };

    TcpName peer = 0;
    Kind kind = Kind::incoming;
    Descriptor socket;
    std::optional<LinkFailure> failure;
  };

  ConnectionManager(TcpListener listener, TcpConfig config)
      : listener_(std::move(listener)), config_(std::move(config)) {}

  void listen(Poller& poller);
  /// Refuses connections from now on.
  void close() noexcept;
  /// Produces an `outgoing` event. The attempts end early after `stop_connecting`.
  void connect(Poller& poller, TcpName peer, const SocketAddress& endpoint);
  void stop_connecting(TcpName peer);
  /// Produces a `probe` event, which says whether the peer's listener has gone. A closed or reset
  /// connection does not prove that the peer has ended, because a firewall can cause both.
  void probe(Poller& poller, TcpName peer, const SocketAddress& endpoint);

  [[nodiscard]] bool has_events() const noexcept { return has_events_.load(); }
  [[nodiscard]] std::vector<Event> take_events();

 private:
  struct Tasks;

  void report(Event event);
  [[nodiscard]] bool is_connecting(TcpName peer);

  TcpListener listener_;
  const TcpConfig config_;

  std::mutex mutex_;
  bool closed_ = false;
  std::set<TcpName> connecting_;
  std::vector<Event> events_;
  std::atomic<bool> has_events_ = false;
};

}  // namespace antiphon
