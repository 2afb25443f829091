#pragma once

#include <antiphon/comm_hook.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

/// The built-in hooks. An option that is out of range throws `ErrorCode::invalid_argument`.
///
/// The lossy hooks compute in f32, and have error feedback: what a step could not send is added to
/// the next step's gradient. The feedback is rescaled with the loss scale, and never causes an
/// overflow. An infinity or NaN on any rank leaves an infinity or NaN in that bucket on every rank,
/// and clears the feedback of all buckets.
///
/// The lossy hooks scale the gradient by 2^-16 to leave room for their sums, which changes no bits
/// above 1e-33. All ranks get the same bits. After the first step, no hook allocates for its data.
///
/// | hook | bytes of state for each element, with N ranks |
/// |---|---|
/// | f16, bf16 | 6, and those of the inner hook |
/// | int8 | 6 + 4 / N |
/// | topk | 8 |
/// | powersgd | 4 |
/// | postlocalsgd | a copy of the weights |
///
/// For a bucket that is not f32, a lossy hook takes 4 more bytes for each element, and another 4
/// once a result overflows the bucket's type.
namespace antiphon::hooks {

/// "allreduce": the exact mean.
[[nodiscard]] ANTIPHON_API Hook all_reduce();
/// "noop": sends nothing, and leaves each rank its own gradients. For measuring the rest of a step.
[[nodiscard]] ANTIPHON_API Hook noop();

/// "f16", "bf16": divides by the number of ranks, rounds to 16 bits, and sums.
[[nodiscard]] ANTIPHON_API Hook f16();
[[nodiscard]] ANTIPHON_API Hook bf16();
/// "f16(powersgd)": rounds to 16 bits, and gives that bucket to `inner`. Top-k's values and
/// PowerSGD's factors are then sent in 16 bits too, or in f32 in a step where they would overflow.
[[nodiscard]] ANTIPHON_API Hook f16(Hook inner);
[[nodiscard]] ANTIPHON_API Hook bf16(Hook inner);

/// "int8": a byte for each element, and a scale for each block of 256. Each rank averages a share
/// of the blocks, and sends the result in the same form.
[[nodiscard]] ANTIPHON_API Hook int8();

struct TopKOptions {
  /// The fraction of a bucket that each rank sends, rounded up: above 0, and at most 1.
  double fraction = 0.01;
};
/// "topk(fraction=0.01)": each rank sends its elements of the largest magnitude to all other ranks.
///
/// Each takes 8 bytes, so the hook saves nothing from 1 / `fraction` ranks on.
[[nodiscard]] ANTIPHON_API Hook top_k(const TopKOptions& options = {});

struct PowerSgdOptions {
  /// The rank of the low-rank approximation. At least 1.
  std::size_t rank = 2;
  /// The steps before this one are not compressed.
  std::uint64_t start = 0;
  std::uint64_t seed = 0;
};
/// "powersgd(rank=2)": one round of power iteration on each gradient, starting from the last step's
/// factors (Vogels, Karimireddy and Jaggi, arXiv 1905.13727). A gradient's first dimension gives
/// the rows of its matrix. A gradient that would not shrink twofold is sent uncompressed.
[[nodiscard]] ANTIPHON_API Hook power_sgd(const PowerSgdOptions& options = {});

struct PostLocalSgdOptions {
  /// The steps before this one average the gradients of all ranks.
  std::uint64_t start = 0;
  /// From `start` on, the weights are averaged once in this many steps. At least 1.
  std::uint64_t period = 4;
  /// From `start` on, gradients are averaged only among this many neighbouring ranks. At least 1.
  int subgroup = 1;
};
/// "postlocalsgd(start=100, period=4)". The program must call `GradientReducer::after_update`, or a
/// later step fails. Each average is over the ranks that have trained since the previous average.
///
/// `join` and `regroup` end with such an average. A rank is left out if its weights are not finite,
/// or if it has called `join` while another rank of its subgroup is still training.
[[nodiscard]] ANTIPHON_API Hook post_local_sgd(const PostLocalSgdOptions& options = {});

/// Parses the names above, with any of the options in brackets. Letter case, blanks and underscores
/// are ignored, and "fp16" means "f16". Throws `ErrorCode::invalid_argument`.
[[nodiscard]] ANTIPHON_API Hook parse(std::string_view text);

}  // namespace antiphon::hooks
