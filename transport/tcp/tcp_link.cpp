#include "transport/tcp/tcp_link.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>

namespace antiphon {

void TcpLink::connect(Descriptor socket, bool is_loopback) noexcept {
  socket_ = std::move(socket);
  constexpr int most_unsent_bytes = 512 * kibibyte;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent_bytes,
             sizeof most_unsent_bytes);
  if (is_loopback) {
    // Nothing can be congested there, and the pacing of a default such as BBR only costs time.
    constexpr std::string_view unpaced = "reno";
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
  }
}

void TcpLink::on_events(unsigned events) {
  const bool hung_up = (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  if (hung_up || (events & EPOLLIN) != 0) {
    reader_.note_readable(hung_up);
  }
  if ((hung_up || (events & EPOLLOUT) != 0) && !flushed()) {
    write();
  }
}

void TcpLink::send(const Frame& frame) {
  if (send_in_place(frame)) {
    copy_unsent();
  }
}

bool TcpLink::send_in_place(const Frame& frame) {
  static_cast<void>(copy_.memory(max_tcp_body_bytes));  // Untouched, but `copy_unsent` cannot fail.
  const FrameSizes sizes{static_cast<std::uint32_t>(frame.head.size()),
                         static_cast<std::uint32_t>(frame.body.size())};
  std::memcpy(preamble_.data(), &sizes, sizeof sizes);
  copy_bytes(&preamble_[sizeof sizes], frame.head);
  unsent_ = {std::span(preamble_).first(sizeof sizes + frame.head.size()), frame.body};
  write();
  return !unsent_[1].empty();
}

void TcpLink::copy_unsent() noexcept {
  const MutableBytes copy = copy_.memory(unsent_[1].size());
  copy_bytes(copy.data(), unsent_[1]);
  unsent_[1] = copy;
}

void TcpLink::write() noexcept {
  std::array<iovec, 2> pieces{};
  std::ranges::transform(unsent_, pieces.begin(), [](Bytes part) {
    return iovec{const_cast<std::byte*>(part.data()), part.size()};  // NOLINT(*-const-cast)
  });
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const ssize_t result = sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (result < 0 && errno != EAGAIN) {
    // The reader reports it, after the frames that had arrived. It must not be left waiting.
    reader_.note_error(errno);
    shutdown(socket_.get(), SHUT_RDWR);
    unsent_ = {};
  }
  auto taken = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  for (Bytes& part : unsent_) {
    const std::size_t gone = std::min(taken, part.size());
    part = part.subspan(gone);
    taken -= gone;
  }
}

const LinkFailure* TcpLink::failure() const {
  const auto& failure = call_failure_ ? call_failure_ : reader_.failure();
  return failure ? &*failure : nullptr;
}

}  // namespace antiphon
