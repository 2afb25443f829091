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

/// Frames over one connection, which may still be in the making.
///
/// A frame is written from where it lies, in one call if the kernel has room. The kernel is allowed
/// only a short queue, so a small frame waits for that and for one large frame at most.
class TcpLink final : public Link {
 public:
  /// If the stream hangs up, the link calls `on_hang_up` and waits for `fail` to say what it meant.
  void connect(std::unique_ptr<ByteStream> stream, std::function<void()> on_hang_up) noexcept {
    on_hang_up_ = std::move(on_hang_up);
    stream_ = std::move(stream);
    establish();
  }
  void fail(LinkFailure failure) noexcept { verdict_ = std::move(failure); }
  [[nodiscard]] bool is_connecting() const noexcept { return !stream_ && !verdict_; }

  /// What `epoll` has said of the socket, edge-triggered.
  void on_events(unsigned events);

  bool has_room(std::size_t /*body_bytes*/) override { return established_ && flushed(); }
  void send(const Frame& frame) override;
  bool send_in_place(const Frame& frame) override;
  void copy_unsent() noexcept override;
  [[nodiscard]] bool flushed() const override {
    return unsent_[0].empty() && unsent_[1].empty() && (!stream_ || stream_->flushed());
  }
  [[nodiscard]] std::uint64_t unsent_frames() const override {
    forget_transmitted_frames();
    return dropped_frames_ + queued_frame_ends_.size() + (flushed() ? 0 : 1);
  }
  [[nodiscard]] bool sends_at_once() const noexcept override { return false; }

  const Frame* peek() override {
    const Frame* const frame = stream_ ? reader_.peek(*stream_) : nullptr;
    if (reader_.failure() && reader_.failure()->hung_up && on_hang_up_) {
      std::exchange(on_hang_up_, nullptr)();
    }
    return frame;
  }
  void pop() override { reader_.pop(); }
  void read_body(MutableBytes place) override { reader_.read_body(place); }
  void forget_place() noexcept override { reader_.forget_place(); }
  [[nodiscard]] std::uint64_t bytes_received() const noexcept override {
    return reader_.bytes_received();
  }
  [[nodiscard]] bool reports_eof_after_data() const noexcept override { return true; }
  [[nodiscard]] const LinkFailure* failure() const override;

 private:
  void establish() noexcept {
    established_ = stream_->establish();
    reader_.note_readable(/*hung_up=*/false);  // It may have read ahead, and no event will say so.
  }
  void write() noexcept;
  void forget_transmitted_frames() const noexcept;

  std::unique_ptr<ByteStream> stream_;
  bool established_ = false;
  std::function<void()> on_hang_up_;
  std::optional<LinkFailure> verdict_;

  FrameReader reader_;
  std::array<std::byte, sizeof(FrameSizes) + max_header_bytes> preamble_{};
  std::array<Bytes, 2> unsent_;  ///< The rest of one frame: of its preamble, and of its body.
  bool is_writing_large_frame_ = false;
  /// Where the frames that the kernel may still hold end, in `ByteStream::bytes_written`. A kernel
  /// drops them if the process ends and the peer then sends anything.
  mutable std::deque<std::uint64_t> queued_frame_ends_;
  std::uint64_t dropped_frames_ = 0;  ///< Since the connection broke.
  Bounce copy_;
};

}  // namespace antiphon
