#pragma once

#include "transport/link.hpp"
#include "transport/posix.hpp"
#include "transport/tcp/frame_reader.hpp"

#include <optional>
#include <vector>

namespace antiphon {

/// Frames over one connection, which may still be in the making.
///
/// A frame is written from where it lies, in one call. A large one is accepted only when the kernel
/// has little left to send, so it is nearly always taken whole, and a small one that follows has
/// little to wait for. Only what the kernel does not take is copied.
class TcpLink final : public Link {
 public:
  void connect(Descriptor socket) noexcept;
  void fail(LinkFailure failure) noexcept { call_failure_ = std::move(failure); }
  [[nodiscard]] bool is_connecting() const noexcept { return !socket_ && !call_failure_; }

  /// What `epoll` has said of the socket, edge-triggered.
  void on_events(unsigned events);

  bool has_room(std::size_t body_bytes) override;
  void send(const Frame& frame) override;
  [[nodiscard]] bool flushed() const override { return unsent_.empty(); }

  const Frame* peek() override { return reader_.peek(socket_.get()); }
  void pop() override { reader_.pop(); }
  void read_body(MutableBytes place) override { reader_.read_body(place); }
  void forget_place() noexcept override { reader_.forget_place(); }
  [[nodiscard]] const LinkFailure* failure() const override;

 private:
  /// What is known of the kernel's queue.
  enum class Room : std::uint8_t { unknown, ample, scarce };

  /// Returns how many bytes the kernel took. If the connection has broken, that is all of them.
  std::size_t write(std::span<const Bytes, 3> parts) noexcept;

  Descriptor socket_;
  std::optional<LinkFailure> call_failure_;
  FrameReader reader_;
  Room room_ = Room::unknown;
  std::vector<std::byte> unsent_;  ///< The rest of one frame.
};

}  // namespace antiphon
