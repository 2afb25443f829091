#pragma once

#include <antiphon/error.hpp>

#include "actors/protocol.hpp"
#include "transport/link.hpp"
#include "transport/stored_frame.hpp"

#include <cstdint>
#include <list>
#include <optional>

namespace antiphon {

/// A link, with the frames that are waiting for room on it and what is known of its peer.
class Port {
 public:
  /// Without `direct`, every frame waits for the transport actor to `flush` it.
  Port(int peer, Link& link, bool direct) noexcept : peer_(peer), link_(&link), direct_(direct) {}

  [[nodiscard]] int peer() const noexcept { return peer_; }
  [[nodiscard]] Link& link() const noexcept { return *link_; }

  /// Sends a frame that is not a chunk, now or once there is room. Credit, and the number of
  /// operations in flight, bound how many can wait.
  template <class Head>
  void send(const Head& head, Bytes body = {}) {
    static_assert(sizeof head <= max_head_bytes);
    send_frame({object_bytes(head), body});
  }
  void note(FrameKind kind, std::uint64_t subject = 0, std::uint64_t value = 0, Bytes body = {}) {
    send(NoteHead{.kind = kind, .subject = subject, .value = value}, body);
  }

  /// Chunks never wait here, and give way to all that does.
  [[nodiscard]] bool has_room_for_chunk(std::size_t body_bytes) {
    return said_goodbye_ || (outbox_.empty() && link_->has_room(body_bytes));
  }
  void send_chunk(const ChunkHead& head, Bytes body);

  [[nodiscard]] bool can_flush() {
    return !outbox_.empty() && link_->has_room(outbox_.front().frame().body.size());
  }
  void flush();

  [[nodiscard]] const Frame* peek() { return heard_goodbye_ ? nullptr : link_->peek(); }
  void pop() {
    link_->pop();
    ++frames_taken_;
  }
  [[nodiscard]] std::uint64_t frames_taken() const noexcept { return frames_taken_; }

  /// For the port to oneself: whether a frame that was sent has yet to be read.
  [[nodiscard]] bool has_own_frames_under_way() const noexcept {
    return frames_sent_ != frames_taken_;
  }

  /// Set once the peer will post nothing more: the error for operations that needed it to.
  [[nodiscard]] const std::optional<Error>& departure() const noexcept { return departure_; }
  void note_departure(const Error& reason) { departure_ = reason; }

  /// Sends the last frame, if that has not been done. Later ones are dropped.
  void say_goodbye();
  /// Nothing more will be read.
  void hear_goodbye() noexcept { heard_goodbye_ = true; }
  /// Gives up on the link, in both directions.
  void sever() noexcept;

  [[nodiscard]] bool heard_goodbye() const noexcept { return heard_goodbye_; }
  [[nodiscard]] bool severed() const noexcept { return severed_; }
  /// Whether this rank could leave without the peer missing anything.
  [[nodiscard]] bool closed() const;

 private:
  void send_frame(const Frame& frame);

  int peer_;
  Link* link_;
  bool direct_;
  bool said_goodbye_ = false;
  bool heard_goodbye_ = false;
  bool severed_ = false;
  std::uint64_t frames_sent_ = 0;
  std::uint64_t frames_taken_ = 0;
  std::list<StoredFrame> outbox_;
  std::optional<Error> departure_;
};

}  // namespace antiphon
