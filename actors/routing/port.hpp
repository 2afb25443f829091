#pragma once

#include <antiphon/diagnostics.hpp>

#include "actors/operations/members.hpp"
#include "actors/protocol/frames.hpp"
#include "actors/routing/frame_queue.hpp"
#include "transport/link.hpp"

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

namespace antiphon {

/// A link, with the frames that are waiting for room on it and what is known of its peer.
class Port {
 public:
  /// Without `direct`, every frame waits for the transport actor to `flush` it.
  Port(int peer, Link& link, bool direct, Counters& counters) noexcept
      : peer_(peer), link_(&link), counters_(&counters), direct_(direct) {}

  [[nodiscard]] int peer() const noexcept { return peer_; }
  [[nodiscard]] Link& link() const noexcept { return *link_; }

  /// Sends a frame that is not a chunk, now or once there is room. Credit, and the number of
  /// operations in flight, bound how many can wait.
  template <class Head>
  void send(const Head& header, Bytes body = {}) {
    static_assert(sizeof header <= max_header_bytes);
    send_frame({object_bytes(header), body});
  }
  void note(FrameKind kind, std::uint64_t subject = 0, std::uint64_t value = 0, Bytes body = {}) {
    send(NoteHead{.kind = kind, .subject = subject, .value = value}, body);
  }

  /// The same, but if it has to wait behind a frame with an equal head, the two become one with up
  /// to `max_bytes` of body. So the further a peer falls behind, the less each costs it.
  template <class Head>
  void send_or_join(const Head& header, Bytes body, std::size_t max_bytes) {
    if (said_goodbye_ || !outbox_.extend_back({object_bytes(header), body}, max_bytes)) {
      send(header, body);
    }
  }

  /// Chunks never wait here, and give way to all that does.
  [[nodiscard]] bool has_room_for_chunk(std::size_t body_bytes) {
    return said_goodbye_ || (outbox_.empty() && link_->has_room(body_bytes));
  }
  /// If `may_wait`, a link that is slow to take `body` may read it in place. It then returns a
  /// ticket, and `body` must stay as it is while that `is_being_sent`, or until `copy_unsent`.
  [[nodiscard]] std::optional<std::uint64_t> send_chunk(const ChunkHeader& header, Bytes body,
                                                        bool may_wait);
  [[nodiscard]] bool is_being_sent(std::uint64_t ticket) const {
    return ticket == frames_written_ && !link_->flushed();
  }

  /// Whether a frame that is posted now would have left this process on return.
  [[nodiscard]] bool can_send_at_once(std::size_t body_bytes) {
    return direct_ && link_->sends_at_once() && has_sent_all() && link_->has_room(body_bytes);
  }
  /// Whether every frame has left this process, and no `when_sent` callback is pending.
  [[nodiscard]] bool has_sent_all() const {
    return outbox_.empty() && send_waits_.empty() && link_->unsent_frames() == 0;
  }
  /// Has `run_sent_callbacks` call `on_sent(true)` once the frames posted so far have left this
  /// process, or `on_sent(false)` once they never will. Calls keep their order.
  void when_sent(std::function<void(bool)> on_sent) {
    send_waits_.push_back({frames_posted(), std::move(on_sent)});
  }
  [[nodiscard]] bool has_due_callback() const {
    return !send_waits_.empty() && (has_sent(send_waits_.front().frames) || closed());
  }
  void run_sent_callbacks();
  /// Whether a `when_sent` depends on the kernel's own queue, whose progress wakes nobody.
  [[nodiscard]] bool awaits_kernel() const { return !send_waits_.empty() && flushed(); }

  /// Whether no frame is waiting to be sent.
  [[nodiscard]] bool flushed() const { return outbox_.empty() && link_->flushed(); }
  [[nodiscard]] bool can_flush() {
    return !outbox_.empty() && link_->has_room(outbox_.front().body.size());
  }
  void flush();

  /// Only a chunk can have a body that is still unread, for its job to say where it should go.
  [[nodiscard]] const Frame* peek() {
    const Frame* frame = heard_goodbye_ ? nullptr : link_->peek();
    return frame == nullptr || frame->unread_bytes == 0 || is_chunk(*frame)
               ? frame
               : read_body(nullptr, {});
  }
  /// The frame at the front, once it is whole. A body that is unread goes to `place`, if it fits
  /// just so, and `reader` must then call `forget_place` before that memory is given back.
  [[nodiscard]] const Frame* read_body(const void* reader, MutableBytes place);
  [[nodiscard]] bool is_landing_for(const void* reader) const noexcept { return reader_ == reader; }
  void forget_place(const void* reader) noexcept;
  void pop();
  [[nodiscard]] std::uint64_t frames_taken() const noexcept { return frames_taken_; }

  /// Grows whenever anything comes from the peer, even a part of a frame.
  [[nodiscard]] std::uint64_t received() const noexcept {
    return frames_taken_ + link_->bytes_received();
  }

  /// Frames that have been given to the link, or are waiting for it.
  [[nodiscard]] std::uint64_t frames_posted() const noexcept {
    return frames_written_ + outbox_.size();
  }
  /// For the port to oneself: whether a frame that was sent has yet to be read.
  [[nodiscard]] bool has_own_frames_under_way() const noexcept {
    return frames_posted() != frames_taken_;
  }

  /// Set once the peer will post nothing more.
  [[nodiscard]] const std::optional<Departure>& departure() const noexcept { return departure_; }
  void note_departure(Departure departure) { departure_ = std::move(departure); }

  /// Sets what `say_closing` and `say_goodbye` tell the peer. The first failure counts.
  void set_shutdown_reason(ShutdownReason reason) noexcept {
    shutdown_reason_ = shutdown_reason_ == ShutdownReason::normal ? reason : shutdown_reason_;
  }
  /// Says that this rank will post nothing more, if that has not been done.
  void say_closing();
  /// Sends the last frame, if that has not been done. Later ones are dropped.
  void say_goodbye();
  /// Nothing more will be read.
  void hear_goodbye() noexcept { heard_goodbye_ = true; }
  /// Gives up on the link, in both directions. The peer gets `last_word` alone, if it ever reads.
  void sever(const std::optional<Frame>& last_word = std::nullopt);
  /// Whether a severed link has a frame to drop, or an end that has not been noted.
  [[nodiscard]] bool has_remains() const {
    return severed_ && !buried_ && (link_->peek() != nullptr || link_->failure() != nullptr);
  }
  /// Notes that end.
  void bury() noexcept { buried_ = true; }

  [[nodiscard]] bool heard_goodbye() const noexcept { return heard_goodbye_; }
  [[nodiscard]] bool severed() const noexcept { return severed_; }
  /// Whether this rank could leave without the peer missing anything.
  [[nodiscard]] bool closed() const;

 private:
  struct SendWait {
    std::uint64_t frames;  ///< `frames_posted` when it began.
    std::function<void(bool)> on_sent;
  };

  [[nodiscard]] bool has_sent(std::uint64_t frames) const {
    return frames == 0 || frames + link_->unsent_frames() <= frames_written_;
  }
  void send_frame(const Frame& frame);
  void count_written(const Frame& frame) noexcept {
    ++frames_written_;
    ++counters_->frames_sent;
    counters_->bytes_sent += frame.header.size() + frame.body.size();
  }
  void write(const Frame& frame) {
    count_written(frame);
    link_->send(frame);
  }

  int peer_;
  Link* link_;
  Counters* counters_;
  bool direct_;
  ShutdownReason shutdown_reason_ = ShutdownReason::normal;
  bool said_closing_ = false;
  bool said_goodbye_ = false;
  bool heard_goodbye_ = false;
  bool severed_ = false;
  bool buried_ = false;
  std::uint64_t frames_written_ = 0;  ///< To the link.
  std::uint64_t frames_taken_ = 0;
  FrameQueue outbox_;
  std::deque<SendWait> send_waits_;
  std::optional<Departure> departure_;
  const void* reader_ = nullptr;  ///< Who asked for the body at the front.
};

}  // namespace antiphon
