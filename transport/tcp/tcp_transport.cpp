#include "transport/tcp/tcp_transport.hpp"

#include "runtime/loop/poller.hpp"
#include "transport/ports.hpp"
#include "transport/tcp/tcp_link.hpp"
#include "transport/tcp/tls.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

namespace antiphon {
namespace {

/// Asio opens the connections, but their traffic stays out of Asio's reactor. There, each packet
/// would wake the background thread, on the core of the thread that is polling for the packet. So
/// the sockets are in their own epoll set. The poller watches a second set, which contains the
/// first and is armed only while the rank sleeps.
class TcpTransport final : public Transport {
 public:
  /// For the peers of a launch.
  TcpTransport(TcpListener listener, TcpConfig config, const TcpPeers& peers)
      : config_(std::move(config)) {
    for (const auto& [id, peer] : peers) {
      serve(id, id, peer);
    }
    start(std::move(listener));
  }
  /// For joined peers.
  TcpTransport(TcpConfig config, TlsMode tls) : config_(std::move(config)), joined_tls_(tls) {}

  [[nodiscard]] std::string_view name() const noexcept override { return "tcp"; }
  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return peers_.contains(peer); }
  [[nodiscard]] bool connects_on_demand() const noexcept override { return true; }

  [[nodiscard]] bool is_passive() const noexcept override { return !connections_; }
  [[nodiscard]] bool links_to_joined_peers() const noexcept override {
    return joined_tls_.has_value();
  }

  void open(Ports& ports) override {
    if (ports.tcp) {
      own_contact_ = ports.contact;
      config_.self = static_cast<TcpName>(own_contact_.name);
      start(std::move(*ports.tcp));
      watch(*poller_);
    }
  }

  void add_peer(PeerId peer, const Contact& contact) override {
    const bool is_encrypted = joined_tls_ == TlsMode::automatic
                                  ? contact.network != own_contact_.network
                                  : joined_tls_ == TlsMode::required;
    serve(peer, static_cast<TcpName>(contact.name),
          {{contact.address(), contact.port}, is_encrypted});
    for (ConnectionManager::Event& event : std::exchange(early_connections_, {})) {
      on_event(event);
    }
  }

  void remove_peer(PeerId peer) noexcept override {
    if (const auto entry = peers_.extract(peer)) {
      connections_->stop_connecting(entry.mapped().name);
      ids_.erase(entry.mapped().name);
    }
    // Closing is not enough: a child process that has not called `exec` yet may have the socket
    // too.
    if (const auto link = links_.extract(peer)) {
      epoll_ctl(sockets_.get(), EPOLL_CTL_DEL, link.mapped().socket(), nullptr);
    }
  }

  Link& link_to(PeerId peer) override {
    const auto [entry, is_new] = links_.try_emplace(peer);
    if (is_new) {
      connections_->connect(*poller_, peers_.at(peer).name, peers_.at(peer).endpoint);
    }
    return entry->second;
  }

  std::optional<PeerId> next_incoming_peer() override {
    if (incoming_peers_.empty()) {
      return std::nullopt;
    }
    const PeerId peer = incoming_peers_.back();
    incoming_peers_.pop_back();
    return peer;
  }

  void watch(Poller& poller) override {
    poller_ = &poller;
    if (!connections_) {
      return;
    }
    connections_->listen(poller);
    poller.watch(wakeup_set_.get(), [set = wakeup_set_.get()] {
      epoll_event event{};
      epoll_wait(set, &event, 1, 0);
      return true;
    });
  }

  void progress() override {
    if (connections_ && connections_->has_events()) {
      for (ConnectionManager::Event& event : connections_->take_events()) {
        on_event(event);
      }
    }
    std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
    const int count =
        links_.empty() ? 0 : epoll_wait(sockets_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event :
         std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
      static_cast<TcpLink*>(event.data.ptr)->on_events(event.events);
    }
  }

  Duration prepare_to_sleep() noexcept override {
    const bool armed = !connections_ || arm_wakeup(EPOLL_CTL_MOD, EPOLLIN | EPOLLONESHOT);
    return armed ? Duration::max() : std::chrono::milliseconds(1);
  }
  void wake_up() noexcept override {
    if (connections_) {
      arm_wakeup(EPOLL_CTL_MOD, 0);
    }
  }
  void stop_accepting() noexcept override {
    if (connections_) {
      connections_->close();
    }
  }

 private:
  struct NamedPeer : TcpPeer {
    TcpName name = 0;
  };

  void start(TcpListener listener) {
    on_loopback_ = is_loopback(listener.endpoint.address);
    sockets_ = make_epoll_set();
    wakeup_set_ = make_epoll_set();
    if (!arm_wakeup(EPOLL_CTL_ADD, 0)) {
      throw_system_error("watch the TCP connections");
    }
    connections_ = std::make_shared<ConnectionManager>(std::move(listener), config_);
  }

  void serve(PeerId id, TcpName name, const TcpPeer& peer) {
    if (peer.is_encrypted && !tls_) {
      tls_.emplace(config_.self, config_.credentials.secret);
    }
    peers_.try_emplace(id, NamedPeer{peer, name});
    ids_[name] = id;
  }

  static Descriptor make_epoll_set() {
    Descriptor set(epoll_create1(EPOLL_CLOEXEC));
    if (!set) {
      throw_system_error("watch the TCP connections");
    }
    return set;
  }

  bool arm_wakeup(int operation, unsigned events) noexcept {
    epoll_event event{events, {}};
    return epoll_ctl(wakeup_set_.get(), operation, sockets_.get(), &event) == 0;
  }

  void on_event(ConnectionManager::Event& event) {
    using Kind = ConnectionManager::Event::Kind;
    if (const auto id = ids_.find(event.peer); id != ids_.end()) {
      switch (event.kind) {
        case Kind::incoming: return on_incoming(id->second, event);
        case Kind::outgoing: return on_outgoing(id->second, event);
        case Kind::probe: return links_.at(id->second).fail(event.failure.value());
      }
    }
    // The client sends nothing until it has been accepted, so a readable socket has been closed.
    if (char byte = 0; event.kind == Kind::incoming && links_to_joined_peers() &&
                       recv(event.socket.get(), &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN) {
      early_connections_.push_back(std::move(event));
    }
  }

  /// When two ranks connect to each other, the connection that the lower name opened is kept.
  void on_incoming(PeerId peer, ConnectionManager::Event& event) {
    const auto [entry, is_new] = links_.try_emplace(peer);
    if (is_new) {
      incoming_peers_.push_back(peer);
    } else if (!entry->second.is_connecting() || config_.self < event.peer) {
      return;
    }
    connections_->stop_connecting(event.peer);
    // If this send fails, the link's first read reports the cause.
    ::send(event.socket.get(), &ConnectionManager::accepted_byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    attach(entry->second, peer, std::move(event.socket));
  }

  void on_outgoing(PeerId peer, ConnectionManager::Event& event) {
    if (TcpLink& link = links_.at(peer); link.is_connecting()) {
      event.failure ? link.fail(std::move(*event.failure))
                    : attach(link, peer, std::move(event.socket));
    }
  }

  void attach(TcpLink& link, PeerId peer, Descriptor socket) {
    try {
      epoll_event event{EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = &link}};
      if (epoll_ctl(sockets_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) {
        throw_system_error("watch the connection to it");
      }
      tune_for_frames(socket, on_loopback_);
      const NamedPeer& named = peers_.at(peer);
      link.connect(named.is_encrypted ? tls_->secure(std::move(socket), named.name)
                                      : std::make_unique<ByteStream>(std::move(socket)),
                   [this, &named] { connections_->probe(*poller_, named.name, named.endpoint); });
    } catch (const Error& error) {
      link.fail({error.reason(), ErrorCode::resource_exhausted});
    }
  }

  TcpConfig config_;
  std::optional<TlsMode> joined_tls_;  ///< Empty for the peers of a launch.
  Contact own_contact_;
  bool on_loopback_ = false;
  std::map<PeerId, NamedPeer> peers_;
  std::map<TcpName, PeerId> ids_;
  std::optional<Tls> tls_;

  std::shared_ptr<ConnectionManager> connections_;  ///< Null until there is a listener.
  /// From processes that have heard of a regroup before this rank has.
  std::vector<ConnectionManager::Event> early_connections_;
  Poller* poller_ = nullptr;
  Descriptor sockets_;
  Descriptor wakeup_set_;
  std::map<PeerId, TcpLink> links_;
  std::vector<PeerId> incoming_peers_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(TcpListener listener, TcpConfig config,
                                              const TcpPeers& peers) {
  return std::make_unique<TcpTransport>(std::move(listener), std::move(config), peers);
}

std::unique_ptr<Transport> make_joined_tcp_transport(TcpConfig config, TlsMode tls) {
  return std::make_unique<TcpTransport>(std::move(config), tls);
}

}  // namespace antiphon
