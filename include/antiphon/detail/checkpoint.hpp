// The saved form of a hook's state, for the reducer and the torch backend. docs/gradients.md has
// the format.
#pragma once

#include <antiphon/comm_hook.hpp>
#include <antiphon/export.hpp>
#include <antiphon/grad_bucket.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace antiphon::detail {

/// What a checkpoint holds besides the buckets' states.
struct TrainingProgress {
  std::uint64_t steps = 0;
  double loss_scale = 1;
};

/// Returns the checkpoint, which is the only copy of the state that this call makes. `owner` has a
/// line for each property that the loading side must share with the saving side.
ANTIPHON_API std::vector<std::byte> save_checkpoint(std::string owner, TrainingProgress progress,
                                                    const CommHook& hook,
                                                    std::span<const GradBucket> buckets);

/// Fills the states of `buckets`, and restores their weights if `saved` has them. Values that an
/// older version did not save are taken from `current`. Throws `ErrorCode::invalid_argument` or
/// `ErrorCode::resource_exhausted` for `operation`, and has then changed nothing but those states.
ANTIPHON_API TrainingProgress load_checkpoint(const char* operation,
                                              std::span<const std::byte> saved,
                                              const std::string& owner, TrainingProgress current,
                                              std::span<const GradBucket> buckets);

}  // namespace antiphon::detail
