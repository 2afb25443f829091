#include "transport/tcp/byte_stream.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

namespace antiphon {

namespace {

/// Calls `transfer(message)` with a `msghdr` that points to the two spans.
template <class Span, class Transfer>
ByteStream::Outcome move_bytes(const std::array<Span, 2>& spans, Transfer transfer) noexcept {
  std::array<iovec, 2> vectors{};
  for (std::size_t index = 0; index < spans.size(); ++index) {
    vectors[index] = {const_cast<std::byte*>(spans[index].data()), spans[index].size()};
  }
  msghdr message{};
  message.msg_iov = vectors.data();
  message.msg_iovlen = vectors.size();
  const ssize_t result = transfer(message);
  if (result < 0) {
    return {0, errno == EAGAIN, errno == EAGAIN ? 0 : errno};
  }
  const auto bytes = static_cast<std::size_t>(result);
  return {bytes, bytes > 0 && bytes < spans[0].size() + spans[1].size()};
}

}  // namespace

ByteStream::Outcome ByteStream::read(std::array<MutableBytes, 2> buffers) noexcept {
  return move_bytes(buffers,
                    [this](msghdr& message) { return recvmsg(socket(), &message, MSG_DONTWAIT); });
}

ByteStream::Outcome ByteStream::write(std::array<Bytes, 2> pieces) noexcept {
  const Outcome outcome = move_bytes(pieces, [this](msghdr& message) {
    return sendmsg(socket(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  });
  bytes_written_ += outcome.bytes;
  return outcome;
}

std::uint64_t ByteStream::bytes_transmitted() const noexcept {
  unsigned queued = 0;
  ioctl(socket(), SIOCOUTQNSD, &queued);
  return bytes_written_ - std::min<std::uint64_t>(queued, bytes_written_);
}

void ByteStream::shut_down() noexcept { shutdown(socket(), SHUT_RDWR); }

void tune_for_frames(const Descriptor& socket, bool is_loopback) noexcept {
  constexpr int most_unsent_bytes = 512 * kibibyte;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent_bytes,
             sizeof most_unsent_bytes);
  if (is_loopback) {
    // Loopback has no congestion, so the pacing of a default algorithm such as BBR only costs time.
    constexpr std::string_view unpaced = "reno";
    setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
  }
}

}  // namespace antiphon
