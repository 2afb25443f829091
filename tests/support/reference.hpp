#pragma once

#include <antiphon/antiphon.hpp>

#include <cstddef>
#include <random>
#include <vector>

// What reductions must give, worked out one number at a time, with none of the library's kernels
// or schedules.

namespace test {

using Data = std::vector<std::byte>;

struct Reduction {
  antiphon::DataType type;
  antiphon::RedOpType op;
};

/// Every pair of a type and an operation that has a meaning.
std::vector<Reduction> all_reductions();

/// A custom reduction whose result shows its order: it is neither commutative nor associative.
inline constexpr Reduction telling_reduction{antiphon::DataType::u32, antiphon::RedOpType::CUSTOM};

/// Random elements. Among the floating-point ones are zeros, subnormals, infinities and NaNs.
Data random_data(antiphon::DataType type, std::size_t count, std::mt19937_64& random);

/// The factor that `rank` brings to a PREMUL_SUM of `type`.
double factor_of(int rank, antiphon::DataType type);
/// What `rank` passes for `reduction`.
antiphon::ReduceOp op_of(int rank, Reduction reduction);

/// The reduction of `inputs`, one for each rank, by the pairwise tree. For a scan, whose group has
/// further ranks, give `group_size`: an average of subnormal numbers depends on it.
Data reduce(Reduction reduction, const std::vector<Data>& inputs, int group_size = 0);

/// The reduction of no inputs, for one that is not custom.
Data identity(Reduction reduction, std::size_t count);

inline antiphon::Buffer buffer_of(std::span<std::byte> data, antiphon::DataType type) {
  return {data.data(), data.size() / size_of(type), type};
}

std::string describe(Reduction reduction, std::size_t count);

}  // namespace test
