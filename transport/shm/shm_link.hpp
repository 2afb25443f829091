#pragma once

#include "runtime/system/posix.hpp"
#include "transport/link.hpp"
#include "transport/shm/channel.hpp"
#include "transport/shm/heap.hpp"

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <optional>

namespace antiphon {

/// The shared memory in which one rank receives: a flag that says whether the rank is asleep, and a
/// ring for each rank on the host. Pages that no frame has touched take no memory.
class Inbox {
 public:
  Inbox(const Descriptor& file, std::size_t rings)
      : mapping_(file, 0, bytes(rings), Mapping::Access::write) {}

  static constexpr std::size_t bytes(std::size_t rings) noexcept {
    return alignof(Ring) + (rings * sizeof(Ring));
  }

  [[nodiscard]] std::atomic<bool>& asleep() const noexcept {
    return mapping_.at<std::atomic<bool>>(0);
  }
  [[nodiscard]] Ring& ring(std::size_t index) const noexcept {
    return mapping_.at<Ring>(bytes(index));
  }

 private:
  Mapping mapping_;
};

/// Reads all wake-up bytes from `socket`. Returns whether the socket is open.
inline bool drain_socket(const Descriptor& socket) noexcept {
  std::array<char, 64> wakeups{};
  ssize_t received = 0;
  while ((received = recv(socket.get(), wakeups.data(), wakeups.size(), MSG_DONTWAIT)) > 0) {
  }
  return received < 0 && (errno == EAGAIN || errno == EINTR);
}

/// A link over a `Channel` and a Unix socket. A byte on the socket wakes a sleeping peer, and the
/// socket closes when the peer's process ends.
class ShmLink final : public Link {
 public:
  /// `own_index` is this rank's index among the ranks of the host. `peer_heap` may be empty.
  ShmLink(Ring& incoming, Inbox peer_inbox, std::size_t own_index, const Descriptor& peer_heap)
      : peer_inbox_(std::move(peer_inbox)), channel_(peer_inbox_.ring(own_index), incoming) {
    if (peer_heap) {
      peer_heap_.emplace(peer_heap);
    }
  }

  void connect(Descriptor socket) noexcept { socket_ = std::move(socket); }
  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  /// Reads all wake-up bytes. Returns whether the socket is open. The caller need not hold the
  /// loop.
  bool drain_wakeups() noexcept {
    const bool open = drain_socket(socket_);
    hung_up_.store(!open);
    return open;
  }

  bool has_room(std::size_t body_bytes) override { return channel_.has_room(body_bytes); }
  [[gnu::hot, gnu::flatten]] void send(const Frame& frame) override {
    channel_.write(frame);
    wake_peer();
  }
  void send_batched(const Frame& frame) override { channel_.write_unfenced(frame); }
  void flush_batch() noexcept override {
    channel_.fence();
    wake_peer();
  }
  [[gnu::hot, gnu::flatten]] const Frame* peek() override { return channel_.peek(); }
  [[gnu::hot, gnu::flatten]] void pop() override {
    if (channel_.pop()) {
      wake_peer();
    }
  }
  MutableBytes reusable_body() noexcept override { return channel_.reusable_body(); }
  [[nodiscard]] const LinkFailure* failure() const override {
    return hung_up_.load() ? &hang_up_ : nullptr;
  }
  [[nodiscard]] bool is_shared_memory() const noexcept override { return true; }
  PeerHeap* peer_heap() override { return peer_heap_ ? &*peer_heap_ : nullptr; }

 private:
  void wake_peer() noexcept {
    std::atomic<bool>& asleep = peer_inbox_.asleep();
    if (asleep.load() && asleep.exchange(false)) {
      // If this send fails, the socket is already full of wake-up bytes, or the peer has gone.
      constexpr char wakeup = 0;
      ::send(socket_.get(), &wakeup, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
  }

  Descriptor socket_;
  Inbox peer_inbox_;
  std::optional<PeerHeap> peer_heap_;
  Channel channel_;
  std::atomic<bool> hung_up_ = false;
  LinkFailure hang_up_ = LinkFailure::hang_up();
};

}  // namespace antiphon
