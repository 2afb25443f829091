#pragma once

#include <antiphon/buffer.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

// The kernels of the lossy hooks, for host memory. None allocates, and their bits depend neither on
// the instruction set nor on the caller's floating-point mode.

namespace antiphon {

/// Rounds `(gradient + error) / divisor` into `rounded`, of f16 or bf16. What that misses of
/// `gradient + error` is the new `error`, unless it is not finite.
void round_with_feedback(const Buffer& rounded, std::span<float> error,
                         std::span<const float> gradient, int divisor);

/// Stands for `scale * levels[i]`. The greatest magnitude has the level 127; if that is not finite,
/// the scale is NaN.
struct QuantisedBlock {
  static constexpr std::size_t size = 256;

  float scale;
  std::array<std::int8_t, size> levels;
};

/// Fills `blocks` from as many `values`, which keep what that misses of them.
void quantise(std::span<QuantisedBlock> blocks, std::span<float> values);
/// `sum += blocks / divisor`. The blocks may have more elements than `sum`.
void add_dequantised(std::span<float> sum, std::span<const QuantisedBlock> blocks, int divisor);

/// Writes the places of the `count` greatest magnitudes to the front of `places`, which has room
/// for all, and returns how many: zeros are left out. A NaN is greatest, and of equals the earlier
/// wins.
std::size_t select_greatest(std::span<std::uint32_t> places, std::span<const float> values,
                            std::size_t count);

}  // namespace antiphon
