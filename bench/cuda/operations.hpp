#pragma once

#include "bench/cuda/plain_nccl.hpp"

#include <span>
#include <string_view>

namespace bench::cuda {

/// This rank's arguments for one call. No call is in place, so a call can be repeated at once.
struct Call {
  antiphon::Buffer output;
  antiphon::Buffer input;
  std::size_t count;  ///< Elements in one block.
  nccl::Type type;
  int rank;
  int size;

  [[nodiscard]] int next() const noexcept { return (rank + 1) % size; }
  [[nodiscard]] int previous() const noexcept { return (rank + size - 1) % size; }
};

/// An operation as Antiphon and as plain NCCL perform it.
struct Operation {
  /// The expected value of an output whose contents are unspecified.
  static constexpr int unspecified = -1;

  std::string_view name;
  bool has_output_blocks;
  bool has_input_blocks;
  int (*expected)(const Call& call, int block, std::size_t position);
  antiphon::Future<void> (*antiphon)(const Call&, const antiphon::Group&);
  void (*plain)(const Call&, const PlainNccl&);
};

/// The input of `rank`. The values are so small that every type sums them exactly.
int small_value(int rank, int block, std::size_t position);

std::span<const Operation> operations();

}  // namespace bench::cuda
