#pragma once

#include "actors/algorithms/schedules/schedule_key.hpp"
#include "runtime/kernels/bytes.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace antiphon {

/// A schedule, with the number of blocks of scratch memory that it needs.
struct CachedSchedule {
  Schedule steps;
  int partial_blocks = 0;
  int spare_blocks = 0;
};

/// A schedule, and how the blocks are cut into segments for it. It is the same on every rank.
struct Plan {
  static constexpr std::size_t max_window = 8;

  const CachedSchedule* schedule = nullptr;
  Algorithm algorithm = Algorithm::latency;
  std::size_t segment_units = 0;
  /// How many segments are in flight. With their size, this bounds the scratch memory.
  std::size_t window = 1;
};

/// The outcome of advancing a collective or a transfer.
enum class Progress : std::uint8_t {
  blocked,  ///< It waits for a frame, for room on a link, for a GPU or for a user's function.
  yielded,  ///< It could go on, but has moved `slice_bytes`.
  done,
};

/// How much a collective or a transfer moves before the links are polled: some tens of µs.
inline constexpr std::size_t slice_bytes = mebibyte;

/// The size of the chunks in which `total_bytes` go from one rank to another.
constexpr std::size_t one_way_chunk_bytes(std::size_t total_bytes, std::size_t most) noexcept {
  // Even a medium size has a few chunks, so that the two ends work at the same time. The receiver
  // is idle during the first chunk, so only a long transfer has chunks of the full size.
  const std::size_t limit = total_bytes > slice_bytes ? most : most / 2;
  return std::min(std::max(round_up(total_bytes / 4, 4 * kibibyte), most / 4), limit);
}

}  // namespace antiphon
