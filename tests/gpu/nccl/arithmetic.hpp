#pragma once

#include "tests/gpu/nccl/mesh.hpp"
#include "transport/nccl/library.hpp"

#include <span>

// NCCL's arithmetic, which differs from the host's: NCCL rounds to the element type at each step,
// reduces in ring order, drops NaN in MIN and MAX, and averages floats by scaling them first.

namespace test::fake_nccl {

using antiphon::nccl::Op;
using antiphon::nccl::Type;

[[nodiscard]] std::size_t size_of(Type type);
/// Scales one rank's input before the reduction. `factor` is null unless `op` is a PreMulSum.
void prepare(Data& input, Type type, Op op, const std::byte* factor, int ranks);
/// The reduction of prepared inputs, one for each rank.
void reduce(std::byte* output, std::span<const std::span<const std::byte>> inputs, Type type,
            Op op);

}  // namespace test::fake_nccl
