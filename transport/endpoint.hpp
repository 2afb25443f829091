#pragma once

#include "transport/frame_queue.hpp"
#include "transport/link.hpp"
#include "transport/peer_id.hpp"

#include <compare>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <utility>

namespace antiphon {

class CudaIpcLink;

/// The link to one peer, with its send queue. A transport actor owns it, and lends it to a worker
/// for one step of a collective at a time.
class Endpoint {
 public:
  /// A collective or a transfer that is waiting for room.
  struct WaiterId {
    bool is_collective = false;
    std::uint64_t id = 0;  ///< The collective's context, or the transfer's id.

    friend auto operator<=>(const WaiterId&, const WaiterId&) = default;
  };

  struct Traffic {
    std::uint64_t frames = 0;
    std::uint64_t bytes = 0;
  };

  Endpoint(PeerId peer, Link& link)
      : peer_(peer), link_(link), is_shared_memory_(link.is_shared_memory()) {}

  [[nodiscard]] PeerId peer() const noexcept { return peer_; }
  [[nodiscard]] Link& link() const noexcept { return link_; }
  [[nodiscard]] bool is_shared_memory() const noexcept { return is_shared_memory_; }

  // Sending.

  /// Writes `frame` to the link, or copies it into the send queue if the link is full. Credit and
  /// the number of pending operations bound that queue.
  void send(const Frame& frame) {
    if (!is_sending_) {
      return;
    }
    if (queue_.empty() && link_.has_room(frame.body.size())) {
      count_sent(frame);
      link_.send(frame);
    } else {
      queue_.push_back(frame);
    }
  }
  /// Writes as many queued frames as the link takes. Returns whether there were any.
  bool flush() { return !queue_.empty() && flush_queue(); }
  /// Later frames are dropped.
  void stop_sending() noexcept { is_sending_ = false; }

  /// How many frames have been written or queued.
  [[nodiscard]] std::uint64_t frames_posted() const noexcept {
    return sent_.frames + queue_.size();
  }
  /// Whether the first `frames` frames have left this process.
  [[nodiscard]] bool has_sent(std::uint64_t frames) const {
    return frames + link_.unsent_frames() <= sent_.frames;
  }
  [[nodiscard]] bool has_sent_all() const { return queue_.empty() && link_.unsent_frames() == 0; }
  /// Whether every frame is with the link's kernel or library, though it may be queued there.
  [[nodiscard]] bool is_flushed() const { return queue_.empty() && link_.flushed(); }

  // Sending chunks. A chunk is never queued, and gives way to the frames that are.

  [[nodiscard]] bool has_room_for_chunk(std::size_t body_bytes) {
    return !is_sending_ || (queue_.empty() && link_.has_room(body_bytes));
  }
  /// Sends a chunk for which there is room. With `may_read_later`, the link may go on reading the
  /// body where it lies. This then returns a ticket, and the body must not change while that
  /// `is_being_sent`, or until `Link::copy_unsent`.
  [[nodiscard]] std::optional<std::uint64_t> send_chunk(const Frame& chunk, bool may_read_later);
  [[nodiscard]] bool is_being_sent(std::uint64_t ticket) const {
    return ticket == sent_.frames && !link_.flushed();
  }
  /// Queues `waiter` for `next_with_room`, unless it is queued.
  void wait_for_room(WaiterId waiter, std::size_t body_bytes);
  [[nodiscard]] bool has_room_waiters() const noexcept { return !room_waiters_.empty(); }
  /// Takes the first waiter off that queue, if its chunk fits now.
  [[nodiscard]] std::optional<WaiterId> next_with_room() {
    return room_waiters_.empty() ? std::nullopt : take_waiter();
  }

  // Receiving.

  /// The oldest frame that has arrived, or null. Its body may still be unread.
  [[nodiscard]] const Frame* peek() { return is_receiving_ ? link_.peek() : nullptr; }
  /// Whether that frame has been lent to the rank actor, which has not released it yet.
  [[nodiscard]] bool is_frame_lent() const noexcept { return is_frame_lent_; }
  void set_frame_lent(bool is_lent) noexcept { is_frame_lent_ = is_lent; }
  /// That frame, once it is whole. An unread body goes to `place` if it has just that size, and
  /// `reader` must then call `release_destination` before it gives up that memory.
  [[nodiscard]] const Frame* read_body(const void* reader = nullptr, MutableBytes place = {});
  [[nodiscard]] bool is_reading_for(const void* reader) const noexcept { return reader_ == reader; }
  void release_destination(const void* reader) noexcept;
  void release_any_destination() noexcept { release_destination(reader_); }
  /// Removes `frame`, which `peek` has returned.
  void pop(const Frame& frame) {
    ++received_.frames;
    received_.bytes += frame.header.size() + frame.body.size() + frame.unread_bytes;
    reader_ = nullptr;
    link_.pop();
  }
  void stop_receiving() noexcept { is_receiving_ = false; }
  [[nodiscard]] bool is_receiving() const noexcept { return is_receiving_; }

  // Ending.

  /// Drops the send queue, and sends `last_frame`, if any. No chunk is sent or received afterwards.
  void disconnect(const std::optional<Frame>& last_frame);
  [[nodiscard]] bool is_disconnected() const noexcept { return is_disconnected_; }
  /// Whether this process could exit without the peer missing a frame.
  [[nodiscard]] bool is_closed() const {
    return !is_sending_ &&
           (is_disconnected_ || (!is_receiving_ && (is_flushed() || link_.failure() != nullptr)));
  }

  std::shared_ptr<CudaIpcLink> cuda_ipc;  ///< Null until either end has wanted CUDA IPC.

  // Counters.

  [[nodiscard]] const Traffic& sent() const noexcept { return sent_; }
  [[nodiscard]] const Traffic& received() const noexcept { return received_; }
  [[nodiscard]] std::uint64_t cuda_ipc_bytes() const noexcept { return cuda_ipc_bytes_; }
  void count_cuda_ipc(std::size_t bytes) noexcept { cuda_ipc_bytes_ += bytes; }
  /// Adds the bytes that a zero-copy chunk stands for.
  void count_zero_copy(std::size_t bytes_sent, std::size_t bytes_received) noexcept {
    sent_.bytes += bytes_sent;
    received_.bytes += bytes_received;
  }
  /// Grows whenever anything arrives, even a part of a frame.
  [[nodiscard]] std::uint64_t receive_activity() const noexcept {
    return received_.frames + link_.bytes_received();
  }

 private:
  void count_sent(const Frame& frame) noexcept {
    ++sent_.frames;
    sent_.bytes += frame.header.size() + frame.body.size();
  }
  bool flush_queue();
  std::optional<WaiterId> take_waiter();

  PeerId peer_;
  Link& link_;
  bool is_shared_memory_;
  bool is_sending_ = true;
  bool is_receiving_ = true;
  bool is_disconnected_ = false;
  bool is_frame_lent_ = false;
  std::uint64_t cuda_ipc_bytes_ = 0;
  Traffic sent_;
  Traffic received_;
  FrameQueue queue_;
  const void* reader_ = nullptr;  ///< Who has given the place for the body that is being read.
  std::list<std::pair<WaiterId, std::size_t>> room_waiters_;
  std::set<WaiterId> room_waiter_ids_;
};

}  // namespace antiphon
