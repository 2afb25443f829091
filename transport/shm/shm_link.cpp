#include "transport/shm/shm_link.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

namespace antiphon {

ShmLink::ShmLink(Ring& incoming, Inbox peer_inbox, std::size_t own_index,
                 const Descriptor& peer_heap)
    : peer_inbox_(std::move(peer_inbox)),
      peer_heap_(peer_heap),
      channel_(peer_inbox_.ring(own_index), incoming) {}

void ShmLink::send(const Frame& frame) {
  channel_.write(frame);
  wake_peer();
}

void ShmLink::end_run() noexcept {
  channel_.fence();
  wake_peer();
}

void ShmLink::pop() {
  if (channel_.pop()) {
    wake_peer();
  }
}

const LinkFailure* ShmLink::failure() const { return hung_up_.load() ? &hang_up_ : nullptr; }

void ShmLink::wake_peer() noexcept {
  std::atomic<bool>& asleep = peer_inbox_.asleep();
  if (asleep.load() && asleep.exchange(false)) {
    // If this send fails, the socket is already full of wake-up bytes, or the peer has gone.
    constexpr char wakeup = 0;
    ::send(socket_.get(), &wakeup, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }
}

bool ShmLink::drain_wakeups() noexcept {
  std::array<char, 64> wakeups{};
  ssize_t received = 0;
  while ((received = recv(socket_.get(), wakeups.data(), wakeups.size(), MSG_DONTWAIT)) > 0) {
  }
  const bool open = received < 0 && (errno == EAGAIN || errno == EINTR);
  hung_up_.store(!open);
  return open;
}

}  // namespace antiphon
