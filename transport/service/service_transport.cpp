#include "transport/service/service_transport.hpp"

#include "runtime/loop/poller.hpp"
#include "transport/service/service_link.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <set>
#include <unordered_map>
#include <vector>

namespace antiphon {
namespace {

/// All links' sockets are in one epoll set. While a TCP link is being polled, each turn reads that
/// set. Otherwise a turn makes no system call, and the poller watches the set. As in the TCP
/// transport, it does so through a second set, which is armed for one event at a time.
class ServiceTransport final : public Transport {
 public:
  [[nodiscard]] std::string_view name() const noexcept override { return "service"; }
  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return peers_.contains(peer); }
  [[nodiscard]] bool is_passive() const noexcept override { return peers_.empty(); }
  [[nodiscard]] bool links_to_service_peers() const noexcept override { return true; }
  Link& link_to(PeerId peer) override { return peers_.at(peer).link->link(); }
  void watch(Poller& poller) override { poller_ = &poller; }

  void add_service_peer(PeerId id, const std::shared_ptr<ServiceLink>& link) override {
    Peer& peer = peers_.try_emplace(id, Peer{id, link}).first->second;
    set_parked(id, false);
    const unsigned writable = peer.is_tcp() ? unsigned{EPOLLOUT} : 0U;
    epoll_event event{EPOLLIN | EPOLLRDHUP | EPOLLET | writable, {.ptr = &peer}};
    if (!open_sets() ||
        epoll_ctl(sockets_.get(), EPOLL_CTL_ADD, peer.link->socket(), &event) != 0) {
      shutdown(peer.link->socket(), SHUT_RDWR);  // Both ends then see a lost connection.
      peer.link->on_events(EPOLLHUP);
    }
  }

  void remove_peer(PeerId id) noexcept override {
    const Peer& peer = peers_.at(id);
    stop_polling(peer);
    // Closing is not enough while a child process has the socket too.
    epoll_ctl(sockets_.get(), EPOLL_CTL_DEL, peer.link->socket(), nullptr);
    peers_.erase(id);
  }

  void set_parked(PeerId id, bool is_parked) override {
    const Peer& peer = peers_.at(id);
    peer.link->request_wakeups(is_parked || is_asleep_);
    if (is_parked) {
      stop_polling(peer);
    } else if (polled_.insert(&peer).second && peer.is_tcp()) {
      ++polled_tcp_links_;
    }
    update_wakeup();
  }

  std::optional<PeerId> next_incoming_peer() override {
    if (woken_.empty()) {
      return std::nullopt;
    }
    const PeerId peer = woken_.back();
    woken_.pop_back();
    return peer;
  }

  void progress() override {
    const bool has_fired =
        has_fired_->load(std::memory_order_relaxed) && has_fired_->exchange(false);
    is_armed_ = is_armed_ && !has_fired;
    if (has_fired || polled_tcp_links_ > 0 || ++turns_ % turns_per_check == 0) {
      read_events();
    }
    update_wakeup();
  }

  Duration prepare_to_sleep() noexcept override {
    set_asleep(true);
    return Duration::max();
  }
  void wake_up() noexcept override { set_asleep(false); }

 private:
  /// The poller's thread may be busy with the loop, so the set is also read every so many turns.
  /// The number is not tuned.
  static constexpr unsigned turns_per_check = 2048;

  struct Peer {
    [[nodiscard]] bool is_tcp() const noexcept { return !link->link().is_shared_memory(); }

    PeerId id = 0;
    std::shared_ptr<ServiceLink> link;
  };

  bool open_sets() {
    if (wakeup_set_) {
      return true;
    }
    sockets_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
    Descriptor wakeup_set(epoll_create1(EPOLL_CLOEXEC));
    if (epoll_event none{};
        epoll_ctl(wakeup_set.get(), EPOLL_CTL_ADD, sockets_.get(), &none) != 0) {
      return false;
    }
    wakeup_set_ = std::move(wakeup_set);
    poller_->watch(wakeup_set_.get(), [set = wakeup_set_.get(), has_fired = has_fired_] {
      if (epoll_event event{}; epoll_wait(set, &event, 1, 0) > 0) {
        has_fired->store(true);
      }
      return true;
    });
    return true;
  }

  void update_wakeup() noexcept {
    const bool is_wanted = polled_tcp_links_ == 0 || is_asleep_;
    if (is_wanted != is_armed_ && wakeup_set_) {
      epoll_event event{is_wanted ? EPOLLIN | EPOLLONESHOT : 0U, {}};
      epoll_ctl(wakeup_set_.get(), EPOLL_CTL_MOD, sockets_.get(), &event);
      is_armed_ = is_wanted;
    }
  }

  void read_events() {
    std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
    const int count = epoll_wait(sockets_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event :
         std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
      const Peer& peer = *static_cast<const Peer*>(event.data.ptr);
      peer.link->on_events(event.events);
      woken_.push_back(peer.id);
    }
  }

  void stop_polling(const Peer& peer) noexcept {
    if (polled_.erase(&peer) > 0 && peer.is_tcp()) {
      --polled_tcp_links_;
    }
  }

  void set_asleep(bool is_asleep) noexcept {
    is_asleep_ = is_asleep;
    for (const Peer* const peer : polled_) {
      peer->link->request_wakeups(is_asleep);
    }
  }

  Poller* poller_ = nullptr;
  Descriptor sockets_;
  Descriptor wakeup_set_;
  /// The poller's thread sets this when it has taken the event that the second set was armed for.
  std::shared_ptr<std::atomic<bool>> has_fired_ = std::make_shared<std::atomic<bool>>();
  bool is_armed_ = false;
  bool is_asleep_ = false;
  unsigned turns_ = 0;

  std::unordered_map<PeerId, Peer> peers_;
  std::set<const Peer*> polled_;  ///< Those that are not parked.
  int polled_tcp_links_ = 0;
  std::vector<PeerId> woken_;
};

}  // namespace

std::unique_ptr<Transport> make_service_transport() { return std::make_unique<ServiceTransport>(); }

}  // namespace antiphon
