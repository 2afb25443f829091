#include "transport/tcp/tcp_link.hpp"

#include "runtime/system/insist.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>

namespace antiphon {
namespace {

/// A kernel transmits a smaller frame at once as a rule: TCP's first congestion window holds it.
/// Asking would add a system call to every small operation.
constexpr std::size_t large_frame_bytes = 8 * kibibyte;

}  // namespace

void TcpLink::on_events(unsigned events) {
  if (!established_) {
    establish();
  }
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
  const FrameSizes sizes{static_cast<std::uint32_t>(frame.header.size()),
                         static_cast<std::uint32_t>(frame.body.size())};
  std::memcpy(preamble_.data(), &sizes, sizeof sizes);
  copy_bytes(&preamble_[sizeof sizes], frame.header);
  unsent_ = {std::span(preamble_).first(sizeof sizes + frame.header.size()), frame.body};
  is_writing_large_frame_ = frame.body.size() >= large_frame_bytes;
  write();
  return !unsent_[1].empty();
}

void TcpLink::copy_unsent() noexcept {
  const MutableBytes copy = copy_.memory(unsent_[1].size());
  copy_bytes(copy.data(), unsent_[1]);
  unsent_[1] = copy;
}

void TcpLink::write() noexcept {
  auto [taken, blocked, error] = stream_->write(unsent_);
  if (error != 0) {
    // The reader reports it, after the frames that had arrived. It must not be left waiting.
    reader_.note_error(error);
    stream_->shut_down();
    unsent_ = {};
    ++dropped_frames_;
  }
  for (Bytes& part : unsent_) {
    const std::size_t gone = std::min(taken, part.size());
    part = part.subspan(gone);
    taken -= gone;
  }
  if (error == 0 && flushed() && (is_writing_large_frame_ || !queued_frame_ends_.empty())) {
    insist([this] { queued_frame_ends_.push_back(stream_->bytes_written()); });
    forget_transmitted_frames();
  }
}

void TcpLink::forget_transmitted_frames() const noexcept {
  if (!queued_frame_ends_.empty()) {
    queued_frame_ends_.erase(
        queued_frame_ends_.begin(),
        std::ranges::upper_bound(queued_frame_ends_, stream_->bytes_transmitted()));
  }
}

const LinkFailure* TcpLink::failure() const {
  if (verdict_) {
    return &*verdict_;
  }
  const auto& failure = reader_.failure();
  return failure && !failure->hung_up ? &*failure : nullptr;
}

}  // namespace antiphon
