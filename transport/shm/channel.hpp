#pragma once

#include "transport/link.hpp"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace antiphon {

/// The shared memory of one direction of a channel. Zeroed memory is an empty ring.
struct Ring {
  static constexpr std::size_t cell_count = 256;
  static constexpr std::size_t medium_capacity = 128 * kibibyte;
  static constexpr std::size_t slot_count = 6;

  struct Layout {
    std::uint32_t header_bytes : 8;
    std::uint32_t slot : 4;  ///< In the writer's numbering.
    std::uint32_t body_bytes : 20;
  };

  struct alignas(2 * cache_line_bytes) Cell {
    std::atomic<std::uint32_t> sequence;  ///< The frame's number, counted from 1; written last.
    Layout layout;  ///< Written as a whole, since a partial write would first read the line.
    std::array<std::byte, max_header_bytes> contents;
  };

  // These fields are two cache lines apart, because processors fetch lines in pairs.
  alignas(2 * cache_line_bytes) std::atomic<std::uint64_t> frames_read;
  /// One bit for each slot that the reader has given back, in the writer's numbering.
  alignas(2 * cache_line_bytes) std::atomic<std::uint32_t> returned_slots;
  alignas(2 * cache_line_bytes) std::atomic<bool> writer_wants_room;
  std::array<Cell, cell_count> cells;
  alignas(4 * kibibyte) std::array<std::byte, medium_capacity> medium_bodies;
  std::array<std::array<std::byte, max_body_bytes>, slot_count> slots;
};

/// One end of a pair of frame queues in shared memory, one queue for each direction.
///
/// Each frame takes one cell. The reader polls the next cell's sequence number, which shares a
/// cache line with a small frame's contents, so a small frame costs one cache miss. A medium body
/// goes into a byte ring, at a position that both ends compute.
///
/// A large body goes into a slot, and ownership of the slot passes to the reader, which uses the
/// slot for the next large body that it sends back. The reader's cache already holds those lines,
/// whereas the lines of a slot that the other end read last would first have to be fetched from
/// that end. On cores that share no cache, this halves the time of an exchange (`antiphon-bench
/// --ops all_reduce --sizes 1M`).
class Channel {
 public:
  Channel(Ring& outgoing, Ring& incoming);

  /// A false result also asks the reader to report when there is more room.
  [[nodiscard]] bool has_room(std::size_t body_bytes) noexcept;
  void write(const Frame& frame) noexcept {
    write_unfenced(frame);
    fence();
  }
  /// Like `write`, but until `fence` the reader may go to sleep without seeing the frame.
  void write_unfenced(const Frame& frame) noexcept;
  void fence() noexcept;

  [[nodiscard]] const Frame* peek() noexcept {
    const Ring::Cell& cell = incoming_.cells[read_ % Ring::cell_count];
    if (!has_frame_ && cell.sequence.load() == static_cast<std::uint32_t>(read_ + 1)) {
      open(cell);
    }
    is_in_burst_ = has_frame_;
    return has_frame_ ? &frame_ : nullptr;
  }

  /// Returns whether the writer is waiting for room, and must be woken.
  [[nodiscard]] bool pop() noexcept;
  /// See `Link::reusable_body`. Only a large body is reusable.
  [[nodiscard]] MutableBytes reusable_body() const noexcept {
    return frame_slot_ ? MutableBytes(slot_data(*frame_slot_), frame_.body.size()) : MutableBytes();
  }

 private:
  [[nodiscard]] bool fits(std::size_t body_bytes) const noexcept;
  void collect_returned_slots() noexcept;
  void prefetch_after(const Frame& frame) const noexcept;
  void open(const Ring::Cell& cell) noexcept;
  /// Each end numbers the slots of its outgoing ring first, and those of its incoming ring next.
  [[nodiscard]] std::byte* slot_data(unsigned slot) const noexcept;

  Ring& outgoing_;
  Ring& incoming_;
  std::vector<unsigned> slots_;  ///< The slots that this end owns, most recently used last.

  std::uint64_t written_ = 0;
  std::uint64_t known_read_ =
      0;  ///< A cached `frames_read`, refreshed only when there seems to be no room.
  std::uint64_t write_position_ = 0;  ///< In `medium_bodies`, before wrapping.
  /// For each cell in use, the `write_position_` before the cell's frame was written.
  std::array<std::uint64_t, Ring::cell_count> positions_{};

  std::uint64_t read_ = 0;
  std::uint64_t read_position_ = 0;
  bool has_frame_ = false;
  bool is_in_burst_ = false;  ///< Whether the previous `peek` found a frame too.
  Frame frame_;
  std::optional<unsigned> frame_slot_;
};

}  // namespace antiphon
