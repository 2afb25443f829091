#include "transport/tcp/tcp_link.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace antiphon {
namespace {

/// The socket counts as writable below half of this, which leaves room for the largest frame.
constexpr int most_unsent_bytes = 4 * max_body_bytes;
/// Copying the rest of such a body, now and then, costs less than asking for room each time.
constexpr std::size_t small_body_bytes = 32 * kibibyte;

}  // namespace

void TcpLink::connect(Descriptor socket) noexcept {
  socket_ = std::move(socket);
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent_bytes,
             sizeof most_unsent_bytes);
}

void TcpLink::on_events(unsigned events) {
  const bool hung_up = (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  if (hung_up || (events & EPOLLIN) != 0) {
    reader_.note_readable(hung_up);
  }
  if (hung_up || (events & EPOLLOUT) != 0) {
    room_ = Room::unknown;
    if (!unsent_.empty()) {
      const std::size_t taken = write(std::array<Bytes, 3>{unsent_});
      unsent_.erase(unsent_.begin(), unsent_.begin() + static_cast<std::ptrdiff_t>(taken));
    }
  }
}

bool TcpLink::has_room(std::size_t body_bytes) {
  if (!socket_ || !unsent_.empty()) {
    return false;
  }
  if (body_bytes > small_body_bytes && room_ == Room::unknown) {
    pollfd query{socket_.get(), POLLOUT, 0};
    room_ = poll(&query, 1, 0) != 0 ? Room::ample : Room::scarce;
  }
  return body_bytes <= small_body_bytes || room_ == Room::ample;
}

void TcpLink::send(const Frame& frame) {
  const FrameSizes sizes{static_cast<std::uint32_t>(frame.head.size()),
                         static_cast<std::uint32_t>(frame.body.size())};
  const std::array<Bytes, 3> parts{object_bytes(sizes), frame.head, frame.body};
  std::size_t taken = write(parts);
  for (const Bytes part : parts) {
    const Bytes rest = part.subspan(std::min(taken, part.size()));
    taken -= part.size() - rest.size();
    unsent_.insert(unsent_.end(), rest.begin(), rest.end());
  }
  room_ = room_ == Room::ample ? Room::unknown : room_;
}

std::size_t TcpLink::write(std::span<const Bytes, 3> parts) noexcept {
  std::array<iovec, 3> pieces{};
  std::size_t total = 0;
  for (std::size_t index = 0; const Bytes part : parts) {
    pieces[index++] = {const_cast<std::byte*>(part.data()), part.size()};  // NOLINT(*-const-cast)
    total += part.size();
  }
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const ssize_t taken = sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (taken >= 0 || errno == EAGAIN) {
    return static_cast<std::size_t>(std::max<ssize_t>(taken, 0));
  }
  // The reader reports it, after the frames that had arrived. It must not be left waiting.
  shutdown(socket_.get(), SHUT_RDWR);
  return total;
}

const LinkFailure* TcpLink::failure() const {
  const auto& failure = call_failure_ ? call_failure_ : reader_.failure();
  return failure ? &*failure : nullptr;
}

}  // namespace antiphon
