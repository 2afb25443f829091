#pragma once

#include "runtime/kernels/hook_kernels.hpp"

#include <cstdint>

// The host's kernels for PowerSGD. `HookKernels` says what each is for.

namespace antiphon::cpu {

void find_p(const LowRank& matrix, std::uint64_t seed);
void find_q(const LowRank& matrix, std::uint64_t seed);
void split_off(const LowRank& matrix, const Buffer& approximation);

}  // namespace antiphon::cpu
