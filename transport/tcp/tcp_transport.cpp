#include "transport/tcp/tcp_transport.hpp"

#include "runtime/loop/poller.hpp"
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
  TcpTransport(TcpListener listener, TcpConfig config, TcpPeers peers)
      : self_(config.self),
        on_loopback_(is_loopback(listener.endpoint.address)),
        peers_(std::move(peers)),
        sockets_(make_epoll_set()),
        wakeup_set_(make_epoll_set()) {
    if (std::ranges::any_of(peers_, [](const auto& peer) { return peer.second.is_encrypted; })) {
      tls_.emplace(self_, config.credentials.secret);
    }
    connections_ = std::make_shared<ConnectionManager>(std::move(listener), std::move(config));
    if (!arm_wakeup(EPOLL_CTL_ADD, 0)) {
      throw_system_error("watch the TCP connections");
    }
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "tcp"; }
  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return peers_.contains(peer); }
  [[nodiscard]] bool connects_on_demand() const noexcept override { return true; }

  Link& link_to(PeerId peer) override {
    const auto [entry, is_new] = links_.try_emplace(peer);
    if (is_new) {
      connections_->connect(*poller_, peer, peers_.at(peer).endpoint);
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
    connections_->listen(poller);
    poller.watch(wakeup_set_.get(), [set = wakeup_set_.get()] {
      epoll_event event{};
      epoll_wait(set, &event, 1, 0);
      return true;
    });
  }

  void progress() override {
    if (connections_->has_events()) {
      for (ConnectionManager::Event& event : connections_->take_events()) {
        switch (event.kind) {
          case ConnectionManager::Event::Kind::incoming: on_incoming(event); break;
          case ConnectionManager::Event::Kind::outgoing: on_outgoing(event); break;
          case ConnectionManager::Event::Kind::probe:
            links_.at(event.peer).fail(*event.failure);
            break;
        }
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
    const bool armed = arm_wakeup(EPOLL_CTL_MOD, EPOLLIN | EPOLLONESHOT);
    return armed ? Duration::max() : std::chrono::milliseconds(1);
  }
  void wake_up() noexcept override { arm_wakeup(EPOLL_CTL_MOD, 0); }
  void stop_accepting() noexcept override { connections_->close(); }

 private:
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

  /// When two ranks connect to each other, the connection that the lower rank opened is kept.
  void on_incoming(ConnectionManager::Event& event) {
    if (!serves(event.peer)) {
      return;
    }
    const auto [entry, is_new] = links_.try_emplace(event.peer);
    if (is_new) {
      incoming_peers_.push_back(event.peer);
    } else if (!entry->second.is_connecting() || self_ < event.peer) {
      return;
    }
    connections_->stop_connecting(event.peer);
    // If this send fails, the link's first read reports the cause.
    ::send(event.socket.get(), &ConnectionManager::accepted_byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    attach(entry->second, event.peer, std::move(event.socket));
  }

  void on_outgoing(ConnectionManager::Event& event) {
    if (TcpLink& link = links_.at(event.peer); link.is_connecting()) {
      event.failure ? link.fail(std::move(*event.failure))
                    : attach(link, event.peer, std::move(event.socket));
    }
  }

  void attach(TcpLink& link, PeerId peer, Descriptor socket) {
    try {
      epoll_event event{EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = &link}};
      if (epoll_ctl(sockets_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) {
        throw_system_error("watch the connection to it");
      }
      tune_for_frames(socket, on_loopback_);
      link.connect(peers_.at(peer).is_encrypted ? tls_->secure(std::move(socket), peer)
                                                : std::make_unique<ByteStream>(std::move(socket)),
                   [this, peer] { connections_->probe(*poller_, peer, peers_.at(peer).endpoint); });
    } catch (const Error& error) {
      link.fail({error.reason(), ErrorCode::resource_exhausted});
    }
  }

  PeerId self_;
  bool on_loopback_;
  TcpPeers peers_;
  std::optional<Tls> tls_;

  std::shared_ptr<ConnectionManager> connections_;
  Poller* poller_ = nullptr;
  Descriptor sockets_;
  Descriptor wakeup_set_;
  std::map<PeerId, TcpLink> links_;
  std::vector<PeerId> incoming_peers_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(TcpListener listener, TcpConfig config,
                                              TcpPeers peers) {
  return std::make_unique<TcpTransport>(std::move(listener), std::move(config), std::move(peers));
}

}  // namespace antiphon
