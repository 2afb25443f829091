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
#include <vector>

namespace antiphon {

class Poller;

/// A socket that listens, at a port of the kernel's choosing.
struct TcpListener {
  /// Throws `Error`.
  explicit TcpListener(const std::string& address);

  Descriptor socket;
  Descriptor copy;  ///< For Asio to own.
  SocketAddress endpoint;
};

/// What a rank needs to call the others.
struct Directory {
  int rank = 0;
  std::vector<SocketAddress> endpoints;  ///< By peer. Those that it does not call have no address.
  std::vector<bool> encrypted;           ///< By peer. Both ends of a link must say the same.
  Credentials credentials;
  /// How long a call is tried again, if the network fails it.
  std::chrono::nanoseconds patience{};
};

/// Makes and takes a rank's connections, on the poller, and leaves them for the loop.
///
/// After the handshake, the caller says its rank. The listener's loop then answers with `welcome`,
/// or hangs up if the two are calling each other, in which case the caller tries again.
class Switchboard : public std::enable_shared_from_this<Switchboard> {
 public:
  static constexpr char welcome = '+';

  /// A trusted connection, or why a call has failed or a link has ended.
  struct Event {
    enum class Kind : std::uint8_t { incoming, outgoing, autopsy };

    int peer = 0;
    Kind kind = Kind::incoming;
    Descriptor socket;
    std::optional<LinkFailure> failure;
  };

  Switchboard(TcpListener listener, Directory directory, Log log);

  [[nodiscard]] bool knows(int peer) const noexcept {
    return peer >= 0 && peer < std::ssize(endpoints_) &&
           !endpoints_[static_cast<std::size_t>(peer)].address.empty();
  }

  void listen(Poller& poller);
  /// Refuses calls from now on.
  void close() noexcept;
  /// Brings an event, unless `stop_calling` comes first.
  void call(Poller& poller, int peer);
  void stop_calling(int peer);
  /// The connection to `peer` has been closed or reset, which a firewall can do too. Brings an
  /// event that says whether the peer's listener has gone as well.
  void examine(Poller& poller, int peer);

  [[nodiscard]] bool has_events() const noexcept { return has_events_.load(); }
  [[nodiscard]] std::vector<Event> take_events();

 private:
  struct Operator;

  void report(Event event);
  [[nodiscard]] bool is_calling(int peer);

  const int rank_;
  TcpListener listener_;
  const std::vector<SocketAddress> endpoints_;
  const Credentials credentials_;
  const std::chrono::nanoseconds patience_;
  const Log log_;

  std::mutex mutex_;
  bool closed_ = false;
  std::vector<bool> calling_;
  std::vector<Event> events_;
  std::atomic<bool> has_events_ = false;
};

}  // namespace antiphon
