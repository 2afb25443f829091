#pragma once

#include "transport/link.hpp"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace antiphon {

/// A queue of frames in shared memory, from one writer to one reader. Zeroed memory is an empty
/// one.
///
/// Each frame has a cell. The reader polls the next cell's stamp, which shares a cache line with a
/// small frame's contents, so such a frame costs it one cache miss. A body that does not fit its
/// cell goes into `bodies`, at a place that both ends work out for themselves.
struct Ring {
  static constexpr std::size_t cell_count = 256;
  static constexpr std::size_t body_capacity = 4 * max_body_bytes;

  struct alignas(2 * cache_line_bytes) Cell {
    std::atomic<std::uint32_t> stamp;  ///< The frame's number, counted from 1; written last.
    std::uint32_t head_bytes : 8;
    std::uint32_t body_bytes : 24;
    std::array<std::byte, max_head_bytes> contents;
  };

  // Two lines apart, since processors fetch lines in pairs.
  alignas(2 * cache_line_bytes) std::atomic<std::uint64_t> frames_read;
  alignas(2 * cache_line_bytes) std::atomic<bool> writer_wants_room;
  std::array<Cell, cell_count> cells;
  alignas(4 * kibibyte) std::array<std::byte, body_capacity> bodies;
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) noexcept : ring_(ring) {}

  /// A no also asks the reader for word of more room.
  [[nodiscard]] bool has_room(std::size_t body_bytes) noexcept;
  void write(const Frame& frame) noexcept;

 private:
  [[nodiscard]] bool fits(std::size_t body_bytes) const noexcept;

  Ring& ring_;
  std::uint64_t written_ = 0;
  std::uint64_t known_read_ = 0;  ///< Refreshed only when the ring seems full.
  std::uint64_t position_ = 0;    ///< In `bodies`, before wrapping.
  /// For each cell in use, `position_` before its frame.
  std::array<std::uint64_t, Ring::cell_count> positions_{};
};

class RingReader {
 public:
  explicit RingReader(Ring& ring) noexcept : ring_(ring) {}

  [[nodiscard]] const Frame* peek() noexcept {
    const Ring::Cell& cell = ring_.cells[read_ % Ring::cell_count];
    if (!has_frame_ && cell.stamp.load() == static_cast<std::uint32_t>(read_ + 1)) {
      open(cell);
    }
    return has_frame_ ? &frame_ : nullptr;
  }

  /// Returns whether the writer had asked for room.
  [[nodiscard]] bool pop() noexcept;

 private:
  void open(const Ring::Cell& cell) noexcept;

  Ring& ring_;
  std::uint64_t read_ = 0;
  std::uint64_t position_ = 0;
  bool has_frame_ = false;
  Frame frame_;
};

}  // namespace antiphon
