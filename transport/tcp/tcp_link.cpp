#include "transport/tcp/tcp_link.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <cstring>
#include <limits>

namespace antiphon {
namespace {

/// The kernel usually transmits a smaller frame at once, because the frame fits in TCP's first
/// congestion window. Checking that would add a system call to every small operation.
constexpr std::size_t large_frame_bytes = 8 * kibibyte;
/// The entry in `queued_frame_ends_` of a frame that is still being written.
constexpr std::uint64_t unknown_end = std::numeric_limits<std::uint64_t>::max();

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
  // Allocate first, so that `write` and `copy_unsent` cannot fail. The copy's pages stay untouched.
  static_cast<void>(copy_.memory(max_tcp_body_bytes));
  if (frame.body.size() >= large_frame_bytes || !queued_frame_ends_.empty()) {
    queued_frame_ends_.push_back(unknown_end);
  }
  const FrameSizes sizes{static_cast<std::uint32_t>(frame.header.size()),
                         static_cast<std::uint32_t>(frame.body.size())};
  std::memcpy(preamble_.data(), &sizes, sizeof sizes);
  copy_bytes(&preamble_[sizeof sizes], frame.header);
  unsent_ = {std::span(preamble_).first(sizeof sizes + frame.header.size()), frame.body};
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
    // The shutdown wakes the reader, which reports the error after the frames that have arrived.
    reader_.note_error(error);
    stream_->shut_down();
    unsent_ = {};
    ++dropped_frames_;
    if (is_writing_tracked_frame()) {
      queued_frame_ends_.pop_back();
    }
  }
  for (Bytes& part : unsent_) {
    const std::size_t written = std::min(taken, part.size());
    part = part.subspan(written);
    taken -= written;
  }
  if (is_writing_tracked_frame() && flushed()) {
    queued_frame_ends_.back() = stream_->bytes_written();
    forget_transmitted_frames();
  }
}

bool TcpLink::is_writing_tracked_frame() const noexcept {
  return !queued_frame_ends_.empty() && queued_frame_ends_.back() == unknown_end;
}

std::uint64_t TcpLink::unsent_frames() const {
  forget_transmitted_frames();
  const bool is_writing_untracked_frame = !flushed() && !is_writing_tracked_frame();
  return dropped_frames_ + queued_frame_ends_.size() + (is_writing_untracked_frame ? 1 : 0);
}

void TcpLink::forget_transmitted_frames() const noexcept {
  if (!queued_frame_ends_.empty() && queued_frame_ends_.front() != unknown_end) {
    queued_frame_ends_.erase(
        queued_frame_ends_.begin(),
        std::ranges::upper_bound(queued_frame_ends_, stream_->bytes_transmitted()));
  }
}

const LinkFailure* TcpLink::failure() const {
  if (failure_) {
    return &*failure_;
  }
  const auto& failure = reader_.failure();
  return failure && !failure->hung_up ? &*failure : nullptr;
}

}  // namespace antiphon
