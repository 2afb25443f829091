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

/// Asio makes the connections, but their traffic stays out of its reactor: there, each packet would
/// wake the background thread, on the core of the thread that is polling for it. So the sockets are
/// in an epoll set of their own, which reaches the poller only through a bell that is armed for
/// sleep.
class TcpTransport final : public Transport {
 public:
  TcpTransport(TcpListener listener, Directory directory, Log log)
      : rank_(directory.rank),
        on_loopback_(is_loopback(listener.endpoint.address)),
        encrypted_(directory.encrypted),
        tls_(std::ranges::count(encrypted_, true) > 0
                 ? std::optional(Tls(rank_, directory.credentials.secret))
                 : std::nullopt),
        switchboard_(std::make_shared<Switchboard>(std::move(listener), std::move(directory),
                                                   std::move(log))),
        sockets_(make_set()),
        bell_(make_set()) {
    if (!set_bell(EPOLL_CTL_ADD, 0)) {
      throw_system_error("watch the TCP connections");
    }
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "tcp"; }
  [[nodiscard]] bool serves(int rank) const noexcept override { return switchboard_->knows(rank); }
  [[nodiscard]] bool connects_on_demand() const noexcept override { return true; }

  Link& link_to(int rank) override {
    const auto [entry, is_new] = links_.try_emplace(rank);
    if (is_new) {
      switchboard_->call(*poller_, rank);
    }
    return entry->second;
  }

  std::optional<int> next_caller() override {
    if (callers_.empty()) {
      return std::nullopt;
    }
    const int caller = callers_.back();
    callers_.pop_back();
    return caller;
  }

  void watch(Poller& poller) override {
    poller_ = &poller;
    switchboard_->listen(poller);
    poller.watch(bell_.get(), [bell = bell_.get()] {
      epoll_event rung{};
      epoll_wait(bell, &rung, 1, 0);
      return true;
    });
  }

  void progress() override {
    if (switchboard_->has_events()) {
      for (Switchboard::Event& event : switchboard_->take_events()) {
        switch (event.kind) {
          case Switchboard::Event::Kind::incoming: consider_call(event); break;
          case Switchboard::Event::Kind::outgoing: end_call(event); break;
          case Switchboard::Event::Kind::autopsy: links_.at(event.peer).fail(*event.failure); break;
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
    const bool armed = set_bell(EPOLL_CTL_MOD, EPOLLIN | EPOLLONESHOT);
    return armed ? Duration::max() : std::chrono::milliseconds(1);
  }
  void wake_up() noexcept override { set_bell(EPOLL_CTL_MOD, 0); }
  void halt() noexcept override { switchboard_->close(); }

 private:
  static Descriptor make_set() {
    Descriptor set(epoll_create1(EPOLL_CLOEXEC));
    if (!set) {
      throw_system_error("watch the TCP connections");
    }
    return set;
  }

  bool set_bell(int operation, unsigned events) noexcept {
    epoll_event event{events, {}};
    return epoll_ctl(bell_.get(), operation, sockets_.get(), &event) == 0;
  }

  /// When two ranks call each other, the call of the lower one goes through.
  void consider_call(Switchboard::Event& call) {
    if (!serves(call.peer)) {
      return;
    }
    const auto [entry, is_new] = links_.try_emplace(call.peer);
    if (is_new) {
      callers_.push_back(call.peer);
    } else if (!entry->second.is_connecting() || rank_ < call.peer) {
      return;
    }
    switchboard_->stop_calling(call.peer);
    // If this fails, the link's first read says why.
    ::send(call.socket.get(), &Switchboard::welcome, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    adopt(entry->second, call);
  }

  void end_call(Switchboard::Event& call) {
    if (TcpLink& link = links_.at(call.peer); link.is_connecting()) {
      call.failure ? link.fail(std::move(*call.failure)) : adopt(link, call);
    }
  }

  void adopt(TcpLink& link, Switchboard::Event& call) {
    try {
      epoll_event event{EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = &link}};
      if (epoll_ctl(sockets_.get(), EPOLL_CTL_ADD, call.socket.get(), &event) != 0) {
        throw_system_error("watch the connection to it");
      }
      tune_for_frames(call.socket, on_loopback_);
      link.connect(encrypted_[static_cast<std::size_t>(call.peer)]
                       ? tls_->secure(std::move(call.socket), call.peer)
                       : std::make_unique<PlainStream>(std::move(call.socket)),
                   [this, peer = call.peer] { switchboard_->examine(*poller_, peer); });
    } catch (const Error& error) {
      call.socket = {};
      link.fail({error.reason(), ErrorCode::resource_exhausted});
    }
  }

  int rank_;

  bool on_loopback_;
  std::vector<bool> encrypted_;
  std::optional<Tls> tls_;

  std::shared_ptr<Switchboard> switchboard_;
  Poller* poller_ = nullptr;
  Descriptor sockets_;
  Descriptor bell_;
  std::map<int, TcpLink> links_;
  std::vector<int> callers_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(TcpListener listener, Directory directory, Log log) {
  return std::make_unique<TcpTransport>(std::move(listener), std::move(directory), std::move(log));
}

}  // namespace antiphon
