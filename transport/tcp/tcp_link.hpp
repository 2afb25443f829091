#pragma once

#include "transport/link.hpp"
#include "transport/tcp/byte_stream.hpp"
#include "transport/tcp/frame_reader.hpp"

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

namespace antiphon {

/// A link over one TCP connection, which may still be connecting.
///
/// A frame is written straight from the caller's memory, with one system call if the kernel has
/// room. The kernel's queue is kept short, so a small frame waits at most for that queue and one
/// large frame.
class TcpLink final : public Link {
 public:
  /// When the peer closes the stream, the link calls `on_hang_up`, and reports no failure until
  /// `fail` gives the cause.
  void connect(std::unique_ptr<ByteStream> stream, std::function<void()> on_hang_up) noexcept {
    on_hang_up_ = std::move(on_hang_up);
    stream_ = std::move(stream);
    establish();
  }
  void fail(LinkFailure failure) noexcept { failure_ = std::move(failure); }
  /// -1 unless the link has connected.
  [[nodiscard]] int socket() const noexcept { return stream_ ? stream_->socket() : -1; }
  [[nodiscard]] bool is_connecting() const noexcept { return !stream_ && !failure_; }

  /// Takes the socket's edge-triggered `epoll` events.
  void on_events(unsigned events);

  bool has_room(std::size_t /*body_bytes*/) override { return established_ && flushed(); }
  void send(const Frame& frame) override;
  bool send_in_place(const Frame& frame) override;
  void copy_unsent() noexcept override;
  [[nodiscard]] bool flushed() const override {
    return unsent_[0].empty() && unsent_[1].empty() && (!stream_ || stream_->flushed());
  }
  [[nodiscard]] std::uint64_t unsent_frames() const override;

  const Frame* peek() override {
    const Frame* const frame = stream_ ? reader_.peek(*stream_) : nullptr;
    if (reader_.failure() && reader_.failure()->hung_up && on_hang_up_) {
      std::exchange(on_hang_up_, nullptr)();
    }
    return frame;
  }
  void pop() override { reader_.pop(); }
  void read_body(MutableBytes destination) override { reader_.read_body(destination); }
  void release_destination() noexcept override { reader_.release_destination(); }
  [[nodiscard]] std::uint64_t bytes_received() const noexcept override {
    return reader_.bytes_received();
  }
  [[nodiscard]] bool reports_eof_after_data() const noexcept override { return true; }
  [[nodiscard]] const LinkFailure* failure() const override;

 private:
  void establish() noexcept {
    established_ = stream_->establish();
    // The stream's handshake may have read ahead, and no event would announce those bytes.
    reader_.note_readable(/*hung_up=*/false);
  }
  void write() noexcept;
  [[nodiscard]] bool is_writing_tracked_frame() const noexcept;
  void forget_transmitted_frames() const noexcept;

  std::unique_ptr<ByteStream> stream_;
  bool established_ = false;
  std::function<void()> on_hang_up_;
  std::optional<LinkFailure> failure_;

  FrameReader reader_;
  std::array<std::byte, sizeof(FrameSizes) + max_header_bytes> preamble_{};
  std::array<Bytes, 2> unsent_;  ///< The rest of the current frame's preamble, and of its body.
  /// The ends of the frames that the kernel may still hold, as values of
  /// `ByteStream::bytes_written`. The kernel drops those frames if this process ends and the peer
  /// then sends anything.
  mutable std::deque<std::uint64_t> queued_frame_ends_;
  std::uint64_t dropped_frames_ = 0;  ///< Frames sent after the connection broke.
  BounceBuffer copy_;
};

}  // namespace antiphon
