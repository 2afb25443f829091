#pragma once

#include <antiphon/comm_hook.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

/// The built-in hooks. An option that is out of range throws `ErrorCode::invalid_argument`.
///
/// The lossy ones compute in f32, and have error feedback: what a step could not send is added to
/// the next step's gradient. The feedback follows the loss scale, and never causes an overflow. An
/// infinity or NaN on any rank leaves one in that bucket on every rank, and clears the feedback of
/// all buckets.
namespace antiphon::hooks {

/// "allreduce": the exact mean.
[[nodiscard]] ANTIPHON_API Hook all_reduce();
/// "noop": sends nothing, and leaves each rank its own gradients. For measuring the rest of a step.
[[nodiscard]] ANTIPHON_API Hook noop();

/// "f16", "bf16": divides by the number of ranks, rounds to 16 bits, and sums.
[[nodiscard]] ANTIPHON_API Hook f16();
[[nodiscard]] ANTIPHON_API Hook bf16();
/// "f16(powersgd)": rounds to 16 bits, and gives that bucket to `inner`.
[[nodiscard]] ANTIPHON_API Hook f16(Hook inner);
[[nodiscard]] ANTIPHON_API Hook bf16(Hook inner);

/// "int8": a byte for each element, and a scale for each block of 256. Each rank averages a share
/// of the blocks, and sends the result in the same form.
[[nodiscard]] ANTIPHON_API Hook int8();

struct TopKOptions {
  /// The share of a bucket that each rank sends, rounded up: above 0, and at most 1.
  double fraction = 0.01;
};
/// "topk(fraction=0.01)": each rank sends every other its elements of the greatest magnitude.
[[nodiscard]] ANTIPHON_API Hook top_k(const TopKOptions& options = {});

struct PowerSgdOptions {
  /// Of the approximation. At least 1.
  std::size_t rank = 2;
  /// The steps before this one are not compressed.
  std::uint64_t start = 0;
  std::uint64_t seed = 0;
};
/// "powersgd(rank=2)": one round of power iteration on each gradient, as a matrix with a row for
/// each index of its first dimension, from where the last step's ended (Vogels, Karimireddy and
/// Jaggi, arXiv 1905.13727). A gradient that would not shrink twofold is sent whole.
[[nodiscard]] ANTIPHON_API Hook power_sgd(const PowerSgdOptions& options = {});

struct PostLocalSgdOptions {
  /// The steps before this one average the gradients of all ranks.
  std::uint64_t start = 0;
  /// From then on, the weights are averaged after every so many steps. At least 1.
  std::uint64_t period = 4;
  /// And the gradients are averaged only among so many neighbouring ranks. At least 1.
  int subgroup = 1;
};
/// "postlocalsgd(start=100, period=4)". It needs `GradientReducer::after_update`, and fails a step
/// that comes without. Each average is over the ranks that have trained since the one before.
[[nodiscard]] ANTIPHON_API Hook post_local_sgd(const PostLocalSgdOptions& options = {});

/// Reads those names, with any of the options in brackets. Letter case, blanks and underscores do
/// not count, and "fp16" is "f16". Throws `ErrorCode::invalid_argument`.
[[nodiscard]] ANTIPHON_API Hook parse(std::string_view text);

}  // namespace antiphon::hooks
