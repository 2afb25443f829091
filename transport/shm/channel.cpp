#include "transport/shm/channel.hpp"

#include "runtime/system/prefetch.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace antiphon {
namespace {

static_assert(sizeof(Ring::Cell) == 2 * cache_line_bytes);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

constexpr std::size_t max_medium_bytes = 8 * kibibyte;
constexpr unsigned all_slots = 2 * Ring::slot_count;
/// An end that holds more slots than this returns the excess, so that an end that only reads leaves
/// the writer some slots.
constexpr std::size_t max_slots_kept = Ring::slot_count + 2;

// Each cell, and each update of `frames_read`, moves a cache line between cores. These values keep
// both ends from waiting for that in a burst of small frames (`antiphon-bench --scenarios
// server_rate`).
constexpr std::size_t cells_per_report = 32;
constexpr std::size_t prefetch_distance = 4;

/// How much of a small body each end prefetches (`antiphon-bench --ops all_reduce --sizes 8,1K`).
constexpr std::size_t max_prefetched_bytes = 2 * kibibyte;

constexpr unsigned to_peer_numbering(unsigned slot) noexcept {
  return (slot + (all_slots / 2)) % all_slots;
}

constexpr bool fits_cell(std::size_t header_bytes, std::size_t body_bytes) noexcept {
  return body_bytes == 0 || round_up(header_bytes, 8) + body_bytes <= max_header_bytes;
}

/// Where a medium body starts, if the previous one ended at `position`. A body never wraps around.
constexpr std::uint64_t medium_start(std::uint64_t position, std::size_t body_bytes) noexcept {
  const std::uint64_t start = round_up(position, cache_line_bytes);
  return (start % Ring::medium_capacity) + body_bytes <= Ring::medium_capacity
             ? start
             : round_up(start, Ring::medium_capacity);
}

/// Returns the address of the next medium body in `ring`, and advances `position` past that body.
std::byte* next_medium_body(Ring& ring, std::uint64_t& position, std::size_t body_bytes) noexcept {
  const std::uint64_t start = medium_start(position, body_bytes);
  position = start + body_bytes;
  return &ring.medium_bodies[start % Ring::medium_capacity];
}

}  // namespace

Channel::Channel(Ring& outgoing, Ring& incoming) : outgoing_(outgoing), incoming_(incoming) {
  slots_.reserve(all_slots);
  for (unsigned slot = 0; slot < Ring::slot_count; ++slot) {
    slots_.push_back(slot);
  }
}

std::byte* Channel::slot_data(unsigned slot) const noexcept {
  return (slot < Ring::slot_count ? outgoing_ : incoming_).slots[slot % Ring::slot_count].data();
}

bool Channel::fits(std::size_t body_bytes) const noexcept {
  if (written_ - known_read_ == Ring::cell_count) {
    return false;
  }
  if (body_bytes > max_medium_bytes) {
    return !slots_.empty();
  }
  const std::uint64_t oldest =
      written_ == known_read_ ? write_position_ : positions_[known_read_ % Ring::cell_count];
  return medium_start(write_position_, body_bytes) + body_bytes - oldest <= Ring::medium_capacity;
}

void Channel::collect_returned_slots() noexcept {
  if (outgoing_.returned_slots.load() != 0) {
    const std::uint32_t returned = outgoing_.returned_slots.exchange(0);
    for (unsigned slot = 0; slot < all_slots; ++slot) {
      if (((returned >> slot) & 1U) != 0) {
        slots_.insert(slots_.begin(), slot);
      }
    }
  }
}

bool Channel::has_room(std::size_t body_bytes) noexcept {
  const auto fits_now = [&] {
    known_read_ = outgoing_.frames_read.load();
    collect_returned_slots();
    return fits(body_bytes);
  };
  if (fits(body_bytes) || fits_now()) {
    return true;
  }
  if (!outgoing_.writer_wants_room.load()) {
    outgoing_.writer_wants_room.store(true);
  }
  return fits_now();
}

void Channel::fence() noexcept {
  outgoing_.cells[(written_ - 1) % Ring::cell_count].sequence.store(
      static_cast<std::uint32_t>(written_));
}

void Channel::write_unfenced(const Frame& frame) noexcept {
  assert(frame.header.size() <= max_header_bytes && frame.body.size() <= max_body_bytes);
  assert(fits(frame.body.size()));
  Ring::Cell& cell = outgoing_.cells[written_ % Ring::cell_count];
  positions_[written_ % Ring::cell_count] = write_position_;
  unsigned slot = 0;
  if (fits_cell(frame.header.size(), frame.body.size())) {
    copy_bytes(cell.contents.data() + round_up(frame.header.size(), 8), frame.body);
  } else if (frame.body.size() <= max_medium_bytes) {
    copy_bytes(next_medium_body(outgoing_, write_position_, frame.body.size()), frame.body);
  } else {
    slot = slots_.back();
    slots_.pop_back();
    if (frame.body.data() != slot_data(slot)) {
      copy_bytes(slot_data(slot), frame.body);
    }
  }
  // The cell is written last and all at once. The reader is polling the cell, and would take its
  // cache line back between two writes that are far apart.
  copy_bytes(cell.contents.data(), frame.header);
  cell.layout = {.header_bytes = static_cast<std::uint32_t>(frame.header.size()) & 0xFFU,
                 .slot = slot & 0xFU,
                 .body_bytes = static_cast<std::uint32_t>(frame.body.size()) & 0xF'FFFFU};
  cell.sequence.store(static_cast<std::uint32_t>(++written_), std::memory_order_release);
  prefetch_after(frame);
}

// The next frames are usually the same size as this frame.
void Channel::prefetch_after(const Frame& frame) const noexcept {
  const Ring::Cell& later = outgoing_.cells[(written_ + prefetch_distance) % Ring::cell_count];
  prefetch_for_writing(&later);
  // In an exchange, the peer's frame is then fetched while this one is on its way.
  __builtin_prefetch(&incoming_.cells[read_ % Ring::cell_count]);
  if (fits_cell(frame.header.size(), frame.body.size())) {
    if (round_up(frame.header.size(), 8) + frame.body.size() >
        max_header_bytes - cache_line_bytes) {
      prefetch_for_writing(&later.contents.back());
    }
  } else if (frame.body.size() <= max_prefetched_bytes) {
    const std::uint64_t start =
        medium_start(write_position_, frame.body.size()) % Ring::medium_capacity;
    prefetch_for_writing(Bytes(outgoing_.medium_bodies).subspan(start, frame.body.size()));
  }
}

void Channel::open(const Ring::Cell& cell) noexcept {
  // The sizes are clamped, so that the frame stays inside the rings whatever a faulty peer wrote.
  const std::size_t header_bytes =
      std::min<std::size_t>(cell.layout.header_bytes, max_header_bytes);
  const std::size_t body_bytes = std::min<std::size_t>(cell.layout.body_bytes, max_body_bytes);
  frame_.header = {cell.contents.data(), header_bytes};
  if (fits_cell(header_bytes, body_bytes)) {
    frame_.body = {cell.contents.data() + round_up(header_bytes, 8), body_bytes};
  } else if (body_bytes <= max_medium_bytes) {
    frame_.body = {next_medium_body(incoming_, read_position_, body_bytes), body_bytes};
  } else {
    frame_.body = {slot_data(frame_slot_.emplace(to_peer_numbering(cell.layout.slot))), body_bytes};
  }
  has_frame_ = true;
  // The body is fetched while the caller examines the header.
  for (std::size_t at = 0; at < std::min(body_bytes, max_prefetched_bytes);
       at += cache_line_bytes) {
    __builtin_prefetch(&frame_.body[at]);
  }
  // This skips the very next cell, which the writer may be about to fill.
  if (is_in_burst_) {
    __builtin_prefetch(&incoming_.cells[(read_ + prefetch_distance) % Ring::cell_count]);
  }
}

bool Channel::pop() noexcept {
  assert(has_frame_);
  has_frame_ = false;
  if (const auto slot = std::exchange(frame_slot_, std::nullopt)) {
    collect_returned_slots();  // Count those too, or this end could come to hold every slot.
    slots_.push_back(*slot);
    for (; slots_.size() > max_slots_kept; slots_.erase(slots_.begin())) {
      incoming_.returned_slots.fetch_or(1U << to_peer_numbering(slots_.front()));
    }
  }
  // Frames that fit in a cell are reported in batches. That still leaves the writer enough cells.
  if (++read_ % cells_per_report != 0 && fits_cell(frame_.header.size(), frame_.body.size())) {
    return false;
  }
  incoming_.frames_read.store(read_);
  return incoming_.writer_wants_room.load() && incoming_.writer_wants_room.exchange(false);
}

}  // namespace antiphon
