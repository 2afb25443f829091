#pragma once

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/settings.hpp"
#include "transport/frame.hpp"

#include <cstddef>
#include <cstdint>

namespace antiphon {

class PeerHeap;

/// Carries frames to and from one peer, whole and in order. No method blocks. Only the thread that
/// holds the loop may call a link.
class Link {
 public:
  virtual ~Link() = default;

  /// Whether a frame with a body of `body_bytes` can be sent now. After a false result, this rank
  /// is woken when there may be room.
  [[nodiscard]] virtual bool has_room(std::size_t body_bytes) = 0;
  /// Sends a frame for which `has_room` was true. The caller may reuse the frame's memory on
  /// return.
  virtual void send(const Frame& frame) = 0;
  /// Like `send`, but the link may hold the frame back until `flush_batch`.
  virtual void send_batched(const Frame& frame) { send(frame); }
  virtual void flush_batch() noexcept {}
  /// Like `send`, but a link that cannot take the whole body at once may keep reading the caller's
  /// buffer, and then returns true. The buffer must stay valid until the link has room again, or
  /// until `copy_unsent`.
  [[nodiscard]] virtual bool send_in_place(const Frame& frame) {
    send(frame);
    return false;
  }
  /// Copies the unsent rest of the body given to `send_in_place`, and releases the caller's buffer.
  virtual void copy_unsent() noexcept {}
  /// Whether the link has passed on every frame that it was given.
  [[nodiscard]] virtual bool flushed() const { return true; }
  /// How many of the most recent frames have not left this process, including any that never will.
  [[nodiscard]] virtual std::uint64_t unsent_frames() const { return 0; }

  /// The oldest frame that has arrived, or null. The frame stays valid until `pop`.
  [[nodiscard]] virtual const Frame* peek() = 0;
  virtual void pop() = 0;
  /// The body of the frame from `peek`, if this rank may overwrite it; otherwise empty. If that
  /// body is passed to the first `send` after `pop`, nothing is copied.
  [[nodiscard]] virtual MutableBytes reusable_body() noexcept { return {}; }

  /// Starts to read the body of a frame that has `unread_bytes`. The body goes into `destination`,
  /// which must have that size, or into the link's own memory if `destination` is empty. `peek`
  /// returns the frame again when the body is complete.
  virtual void read_body(MutableBytes /*destination*/) {}
  /// Stops writing to the destination given to `read_body`. The frame's body is then undefined.
  virtual void release_destination() noexcept {}

  /// A count that grows while a frame is arriving, on links where one frame can take a long time.
  [[nodiscard]] virtual std::uint64_t bytes_received() const noexcept { return 0; }
  /// Whether frames can still be in transit after the peer's process has ended. Such a link always
  /// sets `failure` after the last of those frames.
  [[nodiscard]] virtual bool reports_eof_after_data() const noexcept { return false; }

  /// Why no further frames will arrive, or null while the link works. Frames that have already
  /// arrived can still be read.
  [[nodiscard]] virtual const LinkFailure* failure() const { return nullptr; }

  [[nodiscard]] virtual bool is_shared_memory() const noexcept { return false; }
  /// The peer's heap, if this rank can read it.
  [[nodiscard]] virtual PeerHeap* peer_heap() { return nullptr; }
};

}  // namespace antiphon
