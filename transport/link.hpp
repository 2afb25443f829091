#pragma once

#include <antiphon/error.hpp>

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/settings.hpp"

#include <cstddef>
#include <cstdint>
#include <string>

namespace antiphon {

class PeerHeap;

inline constexpr std::size_t max_header_bytes = 120;

/// What a link carries: a head of at most `max_header_bytes`, and a body of at most
/// `max_body_bytes`, unless its transport says more. The link looks inside neither.
struct Frame {
  Bytes header;
  Bytes body;
  /// The size of a body that has yet to be taken from the network, by `Link::read_body`.
  std::size_t unread_bytes = 0;
};

/// Why a link has ended.
struct LinkFailure {
  std::string reason;
  /// `peer_left` if it never came about, since the peer had gone by then, in whatever way; and
  /// `resource_exhausted` if this rank could not make it.
  ErrorCode code = ErrorCode::peer_lost;
  /// Whether the peer's end is known to be closed. If not, the peer may be alive.
  bool hung_up = false;

  static LinkFailure hang_up() {
    return {"its process ended without a shutdown, or its shutdown timed out", ErrorCode::peer_lost,
            true};
  }
};

/// Carries frames to and from one peer, whole and in order. Nothing here blocks. Only the holder
/// of the loop calls it.
class Link {
 public:
  virtual ~Link() = default;

  /// Whether a frame with such a body could be sent now. After a no, the peer wakes this rank
  /// when that may have changed.
  [[nodiscard]] virtual bool has_room(std::size_t body_bytes) = 0;
  /// Takes a frame for which there is room. Its memory is free again on return.
  virtual void send(const Frame& frame) = 0;
  /// The same for one of a run of frames, none of which need leave before `end_run`.
  virtual void send_in_run(const Frame& frame) { send(frame); }
  virtual void end_run() noexcept {}
  /// Like `send`, but a link that cannot take the body at once may go on reading it where it lies.
  /// Returns true if so. That ends when it has room again, or at `copy_unsent`.
  [[nodiscard]] virtual bool send_in_place(const Frame& frame) {
    send(frame);
    return false;
  }
  virtual void copy_unsent() noexcept {}
  /// Whether it holds no frame that it has yet to send.
  [[nodiscard]] virtual bool flushed() const { return true; }
  /// How many of the newest frames have not left this process, including any that never will.
  [[nodiscard]] virtual std::uint64_t unsent_frames() const { return 0; }
  /// Whether a frame has always left this process when `send` returns.
  [[nodiscard]] virtual bool sends_at_once() const noexcept { return true; }

  /// The oldest frame that has arrived, or null. It stays where it is until `pop`.
  [[nodiscard]] virtual const Frame* peek() = 0;
  virtual void pop() = 0;
  /// The body of that frame, if this end may overwrite it. It can then be the body of the very next
  /// `send` after `pop`, which copies nothing.
  [[nodiscard]] virtual MutableBytes reusable_body() noexcept { return {}; }

  /// Starts to read the body of a frame with `unread_bytes`: into `place`, which has that size, or
  /// if it is empty into the link's own memory. `peek` shows the frame again once it is whole.
  virtual void read_body(MutableBytes /*place*/) {}
  /// Stops writing to that place. The frame is then good only to be dropped.
  virtual void forget_place() noexcept {}

  /// Grows while a frame is arriving, on a link where that can take long.
  [[nodiscard]] virtual std::uint64_t bytes_received() const noexcept { return 0; }
  /// Whether frames can still be on their way when the peer's process has ended, and `failure` is
  /// sure to be set after the last of them.
  [[nodiscard]] virtual bool reports_eof_after_data() const noexcept { return false; }

  /// Why no frame will arrive beyond those that are there already; null while more can.
  [[nodiscard]] virtual const LinkFailure* failure() const { return nullptr; }

  /// The peer's heap, if this rank can read it.
  [[nodiscard]] virtual PeerHeap* peer_heap() { return nullptr; }
};

}  // namespace antiphon
