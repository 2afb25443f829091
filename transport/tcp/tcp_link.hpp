#pragma once

#include "transport/link.hpp"
#include "transport/tcp/byte_stream.hpp"
#include "transport/tcp/frame_reader.hpp"

#include <array>
#include <memory>
#include <optional>

namespace antiphon {

/// Frames over one connection, which may still be in the making.
///
/// A frame is written from where it lies, in one call if the kernel has room. The kernel is allowed
/// only a short queue, so a small frame waits for that and for one large frame at most.
class TcpLink final : public Link {
 public:
  void connect(std::unique_ptr<ByteStream> stream) noexcept {
    stream_ = std::move(stream);
    established_ = stream_->establish();
  }
  void fail(LinkFailure failure) noexcept { call_failure_ = std::move(failure); }
  [[nodiscard]] bool is_connecting() const noexcept { return !stream_ && !call_failure_; }

  /// What `epoll` has said of the socket, edge-triggered.
  void on_events(unsigned events);

  bool has_room(std::size_t /*body_bytes*/) override { return established_ && flushed(); }
  void send(const Frame& frame) override;
  bool send_in_place(const Frame& frame) override;
  void copy_unsent() noexcept override;
  [[nodiscard]] bool flushed() const override {
    return unsent_[0].empty() && unsent_[1].empty() && (!stream_ || stream_->flushed());
  }

  const Frame* peek() override { return stream_ ? reader_.peek(*stream_) : nullptr; }
  void pop() override { reader_.pop(); }
  void read_body(MutableBytes place) override { reader_.read_body(place); }
  void forget_place() noexcept override { reader_.forget_place(); }
  [[nodiscard]] const LinkFailure* failure() const override;

 private:
  void write() noexcept;

  std::unique_ptr<ByteStream> stream_;
  bool established_ = false;
  std::optional<LinkFailure> call_failure_;

  FrameReader reader_;
  std::array<std::byte, sizeof(FrameSizes) + max_head_bytes> preamble_{};
  std::array<Bytes, 2> unsent_;  ///< The rest of one frame: of its preamble, and of its body.
  Bounce copy_;
};

}  // namespace antiphon
