#include "transport/frame_queue.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace antiphon {
namespace {

// Blocks grow with the queue, so that a short one is cheap.
constexpr std::size_t min_block_bytes = 256;
constexpr std::size_t max_block_bytes = 32 * kibibyte;

/// Precedes each frame in its block.
struct Sizes {
  std::uint32_t header;
  std::uint32_t body;

  [[nodiscard]] std::size_t body_offset() const noexcept { return aligned(sizeof(Sizes) + header); }
  [[nodiscard]] std::size_t total() const noexcept { return aligned(body_offset() + body); }

  static std::size_t aligned(std::size_t bytes) noexcept { return round_up(bytes, 8); }
  static Sizes at(const std::byte* place) noexcept {
    Sizes sizes{};
    std::memcpy(&sizes, place, sizeof sizes);
    return sizes;
  }
};

}  // namespace

void FrameQueue::push_back(const Frame& frame) {
  const Sizes sizes{static_cast<std::uint32_t>(frame.header.size()),
                    static_cast<std::uint32_t>(frame.body.size())};
  if (blocks_.empty() || blocks_.back().capacity - blocks_.back().end < sizes.total()) {
    const std::size_t usual =
        blocks_.empty() ? min_block_bytes : std::min(2 * blocks_.back().capacity, max_block_bytes);
    const std::size_t capacity = std::max(usual, sizes.total());
    blocks_.push_back({std::make_unique_for_overwrite<std::byte[]>(capacity), capacity});
  }
  Block& block = blocks_.back();
  std::byte* const place = &block.bytes[block.end];
  std::memcpy(place, &sizes, sizeof sizes);
  copy_bytes(place + sizeof sizes, frame.header);
  copy_bytes(place + sizes.body_offset(), frame.body);
  block.end += sizes.total();
  ++size_;
}

Frame FrameQueue::front() const noexcept {
  const std::byte* const place = &blocks_.front().bytes[blocks_.front().begin];
  const Sizes sizes = Sizes::at(place);
  return {{place + sizeof sizes, sizes.header}, {place + sizes.body_offset(), sizes.body}};
}

void FrameQueue::pop_front() noexcept {
  Block& block = blocks_.front();
  block.begin += Sizes::at(&block.bytes[block.begin]).total();
  if (block.begin == block.end) {
    blocks_.pop_front();
  }
  --size_;
}

void FrameQueue::clear() noexcept {
  blocks_.clear();
  size_ = 0;
}

}  // namespace antiphon
