#include "transport/shm/ring.hpp"

#include <algorithm>
#include <cassert>

namespace antiphon {
namespace {

static_assert(sizeof(Ring::Cell) == 2 * cache_line_bytes);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

constexpr bool fits_cell(std::size_t head_bytes, std::size_t body_bytes) noexcept {
  return body_bytes == 0 || round_up(head_bytes, 8) + body_bytes <= max_head_bytes;
}

/// Where a body begins if the last one ended at `position`. A body never wraps around.
constexpr std::uint64_t place(std::uint64_t position, std::size_t body_bytes) noexcept {
  const std::uint64_t start = round_up(position, cache_line_bytes);
  return (start % Ring::body_capacity) + body_bytes <= Ring::body_capacity
             ? start
             : round_up(start, Ring::body_capacity);
}

}  // namespace

bool RingWriter::fits(std::size_t body_bytes) const noexcept {
  if (written_ == known_read_) {
    return true;
  }
  const std::uint64_t oldest = positions_[known_read_ % Ring::cell_count];
  return written_ - known_read_ < Ring::cell_count &&
         place(position_, body_bytes) + body_bytes - oldest <= Ring::body_capacity;
}

bool RingWriter::has_room(std::size_t body_bytes) noexcept {
  const auto fits_now = [&] {
    known_read_ = ring_.frames_read.load();
    return fits(body_bytes);
  };
  if (fits(body_bytes) || fits_now()) {
    return true;
  }
  if (!ring_.writer_wants_room.load()) {
    ring_.writer_wants_room.store(true);
  }
  return fits_now();
}

void RingWriter::write(const Frame& frame) noexcept {
  assert(frame.head.size() <= max_head_bytes && frame.body.size() <= max_body_bytes);
  assert(fits(frame.body.size()));
  Ring::Cell& cell = ring_.cells[written_ % Ring::cell_count];
  positions_[written_ % Ring::cell_count] = position_;
  // The cell comes last and all at once: the reader is polling it, and takes its line back
  // between any two writes that are far apart.
  if (fits_cell(frame.head.size(), frame.body.size())) {
    copy_bytes(cell.contents.data() + round_up(frame.head.size(), 8), frame.body);
  } else {
    const std::uint64_t start = place(position_, frame.body.size());
    copy_bytes(ring_.bodies.data() + (start % Ring::body_capacity), frame.body);
    position_ = start + frame.body.size();
  }
  copy_bytes(cell.contents.data(), frame.head);
  cell.head_bytes = frame.head.size() & 0xFFU;
  cell.body_bytes = frame.body.size() & 0xFF'FFFFU;
  cell.stamp.store(static_cast<std::uint32_t>(++written_));
}

void RingReader::open(const Ring::Cell& cell) noexcept {
  // Whatever a faulty peer wrote, the frame stays inside the ring.
  const std::size_t head_bytes = std::min<std::size_t>(cell.head_bytes, max_head_bytes);
  const std::size_t body_bytes = std::min<std::size_t>(cell.body_bytes, max_body_bytes);
  frame_.head = {cell.contents.data(), head_bytes};
  if (fits_cell(head_bytes, body_bytes)) {
    frame_.body = {cell.contents.data() + round_up(head_bytes, 8), body_bytes};
  } else {
    const std::uint64_t start = place(position_, body_bytes);
    frame_.body = {ring_.bodies.data() + (start % Ring::body_capacity), body_bytes};
    position_ = start + body_bytes;
  }
  has_frame_ = true;
}

bool RingReader::pop() noexcept {
  assert(has_frame_);
  has_frame_ = false;
  ring_.frames_read.store(++read_);
  return ring_.writer_wants_room.load() && ring_.writer_wants_room.exchange(false);
}

}  // namespace antiphon
