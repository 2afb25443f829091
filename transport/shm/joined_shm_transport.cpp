#include "transport/shm/joined_shm_transport.hpp"

#include "runtime/loop/poller.hpp"
#include "transport/ports.hpp"
#include "transport/shm/joined_shm_link.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <system_error>
#include <vector>

namespace antiphon {
namespace {

/// Each end of a link connects to the other's `LocalListener`, and passes it an inbox and its heap.
/// It watches the connection that it has opened, for wake-ups and for the peer's end.
class JoinedShmTransport final : public Transport {
 public:
  JoinedShmTransport(Secret secret, std::shared_ptr<Heap> heap) noexcept
      : secret_(std::move(secret)), heap_(std::move(heap)) {}

  [[nodiscard]] std::string_view name() const noexcept override { return "shm"; }
  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return peers_.contains(peer); }
  [[nodiscard]] bool shares_memory() const noexcept override { return true; }
  [[nodiscard]] bool is_passive() const noexcept override { return !watched_; }
  [[nodiscard]] bool links_to_joined_peers() const noexcept override { return true; }
  Link& link_to(PeerId peer) override { return peers_.at(peer).link; }

  void watch(Poller& poller) override { poller_ = &poller; }

  void open(Ports& ports) override {
    if (ports.local) {
      own_name_ = ports.contact.name;
      watched_ = std::make_shared<WatchedListener>(std::move(*ports.local));
      watch_listener();
    }
  }

  void add_peer(PeerId peer, const Contact& contact) override {
    peers_.try_emplace(peer, contact,
                       Descriptor::memory_file("antiphon-inbox", Inbox::bytes(/*rings=*/1)));
    must_retry_ = true;
  }

  void remove_peer(PeerId peer) noexcept override {
    if (const auto entry = peers_.extract(peer)) {
      shutdown(entry.mapped().outgoing->socket.get(), SHUT_RDWR);  // This ends the poller's watch.
    }
  }

  void progress() override {
    if (watched_ && (must_retry_ || watched_->has_news.load())) [[unlikely]] {
      update_links();
    }
  }

  Duration prepare_to_sleep() noexcept override {
    set_asleep(true);
    return must_retry_ ? std::chrono::milliseconds(1) : Duration::max();
  }
  void wake_up() noexcept override { set_asleep(false); }

  void stop_accepting() noexcept override {
    if (watched_) {
      shutdown(watched_->listener.socket().get(), SHUT_RDWR);
      watched_.reset();
      must_retry_ = false;
    }
  }

 private:
  // The poller's thread shares these two, and uses only their flags and descriptors.
  struct WatchedListener {
    explicit WatchedListener(LocalListener&& opened) noexcept : listener(std::move(opened)) {}

    LocalListener listener;
    std::atomic<bool> is_readable = false;  ///< If so, the poller no longer watches it.
    std::atomic<bool> has_news = false;     ///< It is readable, or a connection has hung up.
  };
  struct Connection {
    Descriptor socket;
    std::atomic<bool> has_hung_up = false;
  };

  struct Peer {
    Peer(const Contact& known, Descriptor inbox)
        : contact(known), unsent_inbox(std::move(inbox)), link(unsent_inbox) {}

    Contact contact;
    Descriptor unsent_inbox;  ///< Empty once it has been sent, or never can be.
    JoinedShmLink link;
    std::shared_ptr<Connection> outgoing = std::make_shared<Connection>();
  };

  void set_asleep(bool is_asleep) const noexcept {
    for (const auto& [id, peer] : peers_) {
      peer.link.set_asleep(is_asleep);
    }
  }

  void watch_listener() {
    poller_->watch(watched_->listener.socket().get(), [watched = watched_] {
      watched->is_readable.store(true);
      watched->has_news.store(true);
      return false;
    });
  }

  // Hang-ups are read first. A peer may have sent its memory and its frames just before it ended.
  void update_links() {
    must_retry_ = false;
    watched_->has_news.store(false);
    std::vector<Peer*> hung_up;
    for (auto& [id, peer] : peers_) {
      if (peer.unsent_inbox) {
        send_inbox(peer);
      }
      if (peer.outgoing->has_hung_up.load() && peer.link.failure() == nullptr) {
        hung_up.push_back(&peer);
      }
    }
    receive_inboxes();
    for (Peer* const peer : hung_up) {
      peer->link.fail(LinkFailure::hang_up());
    }
  }

  void send_inbox(Peer& peer) {
    const int error = try_send_memory(LocalListener::address_for(peer.contact.local_socket),
                                      secret_, static_cast<std::int32_t>(own_name_),
                                      peer.unsent_inbox, heap_->file(), peer.outgoing->socket);
    // The peer's accept queue is full, or this user has too many descriptors in transit.
    if (error == EAGAIN || error == ETOOMANYREFS) {
      must_retry_ = true;
      return;
    }
    peer.unsent_inbox = {};
    if (error == 0) {
      poller_->watch(peer.outgoing->socket.get(), [connection = peer.outgoing, watched = watched_] {
        const bool is_open = drain_socket(connection->socket);
        if (!is_open) {
          connection->has_hung_up.store(true);
          watched->has_news.store(true);
        }
        return is_open;
      });
    } else if (error == ECONNREFUSED || error == ECONNRESET || error == EPIPE) {
      peer.outgoing->has_hung_up.store(true);
    } else {
      peer.link.fail(
          {"this rank could not pass it shared memory: " + std::system_category().message(error),
           ErrorCode::resource_exhausted});
    }
  }

  void receive_inboxes() {
    const bool must_watch_again = watched_->is_readable.exchange(false);
    while (auto memory = watched_->listener.accept(secret_)) {
      received_.push_back(std::move(*memory));
    }
    must_retry_ = must_retry_ || watched_->listener.awaits_message();
    if (must_watch_again) {
      watch_listener();
    }

    for (PeerMemory& memory : std::exchange(received_, {})) {
      const auto sender = std::ranges::find_if(peers_, [&](const auto& entry) {
        return static_cast<std::int32_t>(entry.second.contact.name) == memory.sender;
      });
      if (sender != peers_.end() && !sender->second.link.is_connected()) {
        sender->second.link.connect(std::move(memory));
      } else if (sender == peers_.end() && !is_abandoned(memory)) {
        received_.push_back(std::move(memory));
      }
    }
  }

  /// Whether the sender has ended. It has sent no frame, since it never got this rank's inbox.
  static bool is_abandoned(const PeerMemory& memory) noexcept {
    return !drain_socket(memory.socket);
  }

  Secret secret_;
  std::shared_ptr<Heap> heap_;
  Poller* poller_ = nullptr;
  PeerName own_name_{};
  std::shared_ptr<WatchedListener> watched_;  ///< Null until `open`, and after `stop_accepting`.
  std::map<PeerId, Peer> peers_;
  /// From processes that have heard of a regroup before this rank has.
  std::vector<PeerMemory> received_;
  bool must_retry_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_joined_shm_transport(Secret secret, std::shared_ptr<Heap> heap) {
  return std::make_unique<JoinedShmTransport>(std::move(secret), std::move(heap));
}

}  // namespace antiphon
