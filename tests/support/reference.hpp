#pragma once

#include <antiphon/antiphon.hpp>

#include <cstddef>
#include <random>
#include <vector>

// The expected results of reductions, computed one number at a time, with none of the library's
// kernels or schedules.

namespace test {

using Data = std::vector<std::byte>;

struct Reduction {
  antiphon::DataType type;
  antiphon::RedOpType op;
};

/// Every valid combination of a type and an operation.
std::vector<Reduction> all_reductions();

/// A custom reduction that is neither commutative nor associative, so any wrong order changes its
/// result.
inline constexpr Reduction order_sensitive_reduction{antiphon::DataType::u32,
                                                     antiphon::RedOpType::CUSTOM};

/// Random elements. Floating-point data includes zeros, subnormals, infinities and NaNs.
Data random_data(antiphon::DataType type, std::size_t count, std::mt19937_64& random);

/// The factor that `rank` passes to a PREMUL_SUM of `type`.
double factor_of(int rank, antiphon::DataType type);
/// The `ReduceOp` that `rank` passes for `reduction`.
antiphon::ReduceOp op_of(int rank, Reduction reduction);

/// The reduction of `inputs`, one for each rank, by the pairwise tree. For a scan, whose group has
/// further ranks, give `group_size`: an average of subnormal numbers depends on it.
Data reduce(Reduction reduction, const std::vector<Data>& inputs, int group_size = 0);

/// The identity element of a built-in reduction, `count` times.
Data identity(Reduction reduction, std::size_t count);

inline antiphon::Buffer buffer_of(std::span<std::byte> data, antiphon::DataType type) {
  return {data.data(), data.size() / size_of(type), type};
}

std::string describe(Reduction reduction, std::size_t count);

}  // namespace test
