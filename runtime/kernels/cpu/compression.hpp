#pragma once

#include "runtime/kernels/hook_kernels.hpp"

#include <cstdint>
#include <span>

// The host's kernels for the lossy hooks. `HookKernels` says what each is for.

namespace antiphon::cpu {

void round_with_feedback(const Buffer& rounded, std::span<float> error,
                         std::span<const float> gradient, int divisor);

void saturate(std::span<float> values, std::span<float> excess, float limit, float factor);
void quantise(std::span<QuantisedBlock> blocks, std::span<float> values);

void add_dequantised(std::span<float> sum, std::span<const QuantisedBlock> blocks, int divisor);

/// Writes the places of the `count` greatest magnitudes to the front of `places`, which has room
/// for all, and returns how many: zeros are left out.
std::size_t select_greatest(std::span<std::uint32_t> places, std::span<const float> values,
                            std::size_t count);

}  // namespace antiphon::cpu
