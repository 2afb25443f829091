#pragma once

#include "transport/link.hpp"
#include "transport/posix.hpp"
#include "transport/tcp/frame_reader.hpp"

#include <array>
#include <optional>

namespace antiphon {

/// Frames over one connection, which may still be in the making.
///
/// A frame is written from where it lies, in one call if the kernel has room. The kernel is allowed
/// only a short queue, so a small frame waits for that and for one large frame at most.
class TcpLink final : public Link {
 public:
  void connect(Descriptor socket, bool is_loopback) noexcept;
  void fail(LinkFailure failure) noexcept { call_failure_ = std::move(failure); }
  [[nodiscard]] bool is_connecting() const noexcept { return !socket_ && !call_failure_; }

  /// What `epoll` has said of the socket, edge-triggered.
  void on_events(unsigned events);

  bool has_room(std::size_t /*body_bytes*/) override { return socket_ && flushed(); }
  void send(const Frame& frame) override;
  bool send_in_place(const Frame& frame) override;
  void copy_unsent() noexcept override;
  [[nodiscard]] bool flushed() const override { return unsent_[0].empty() && unsent_[1].empty(); }

  const Frame* peek() override { return reader_.peek(socket_.get()); }
  void pop() override { reader_.pop(); }
  void read_body(MutableBytes place) override { reader_.read_body(place); }
  void forget_place() noexcept override { reader_.forget_place(); }
  [[nodiscard]] const LinkFailure* failure() const override;

 private:
  void write() noexcept;

  Descriptor socket_;
  std::optional<LinkFailure> call_failure_;

  FrameReader reader_;
  std::array<std::byte, sizeof(FrameSizes) + max_head_bytes> preamble_{};
  std::array<Bytes, 2> unsent_;  ///< The rest of one frame: of its preamble, and of its body.
  Bounce copy_;
};

}  // namespace antiphon
