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
    std::uint32_t head_bytes : 8;
    std::uint32_t slot : 4;  ///< As the writer numbers them.
    std::uint32_t body_bytes : 20;
  };

  struct alignas(2 * cache_line_bytes) Cell {
    std::atomic<std::uint32_t> stamp;  ///< The frame's number, counted from 1; written last.
    Layout layout;                     ///< Written whole, since reading it would wait for the line.
    std::array<std::byte, max_header_bytes> contents;
  };

  // Two lines apart, since processors fetch lines in pairs.
  alignas(2 * cache_line_bytes) std::atomic<std::uint64_t> frames_read;
  /// A bit for each, as the writer numbers them.
  alignas(2 * cache_line_bytes) std::atomic<std::uint32_t> returned_slots;
  alignas(2 * cache_line_bytes) std::atomic<bool> writer_wants_room;
  std::array<Cell, cell_count> cells;
  alignas(4 * kibibyte) std::array<std::byte, medium_capacity> medium_bodies;
  std::array<std::array<std::byte, max_body_bytes>, slot_count> slots;
};

/// One end of a queue of frames each way, in shared memory.
///
/// Each frame has a cell. The reader polls the next cell's stamp, which shares a cache line with a
/// small frame's contents, so such a frame costs it one cache miss. A medium body goes into a ring
/// of bytes, at a place that both ends work out for themselves.
///
/// A large body goes into a slot, and the slot goes with it: the reader keeps it for the next large
/// body that it sends back. Its cache already holds those lines, whereas each line of a slot that
/// the other end read last would have to be taken from there first. On cores that share no cache,
/// that halves the time of an exchange (`antiphon-bench --ops all_reduce --sizes 1M`).
class Channel {
 public:
  Channel(Ring& outgoing, Ring& incoming);

  /// A no also asks the other end for word of more room.
  [[nodiscard]] bool has_room(std::size_t body_bytes) noexcept;
  void write(const Frame& frame) noexcept {
    write_loosely(frame);
    fence();
  }
  /// The same, but the reader may fall asleep without seeing it, until `fence`.
  void write_loosely(const Frame& frame) noexcept;
  void fence() noexcept;

  [[nodiscard]] const Frame* peek() noexcept {
    const Ring::Cell& cell = incoming_.cells[read_ % Ring::cell_count];
    if (!has_frame_ && cell.stamp.load() == static_cast<std::uint32_t>(read_ + 1)) {
      open(cell);
    }
    follows_closely_ = has_frame_;
    return has_frame_ ? &frame_ : nullptr;
  }

  /// Returns whether the other end had asked for room.
  [[nodiscard]] bool pop() noexcept;
  /// As for a `Link`. Only a large body is.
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
  std::vector<unsigned> slots_;  ///< Those that this end may write, the last used last.

  std::uint64_t written_ = 0;
  std::uint64_t known_read_ = 0;      ///< Refreshed only when there seems to be no room.
  std::uint64_t write_position_ = 0;  ///< In `medium_bodies`, before wrapping.
  /// For each cell in use, `write_position_` before its frame.
  std::array<std::uint64_t, Ring::cell_count> positions_{};

  std::uint64_t read_ = 0;
  std::uint64_t read_position_ = 0;
  bool has_frame_ = false;
  bool follows_closely_ = false;  ///< The last look found a frame too.
  Frame frame_;
  std::optional<unsigned> frame_slot_;
};

}  // namespace antiphon
