/// @file
/// The saved form of a hook's state, for the reducer and the torch backend. It is little-endian.
///
/// | bytes | contents |
/// |---|---|
/// | 0-3 | `AGRS` |
/// | 4-7 | the version, 1 or 2 |
/// | then | a text, with a line each for the rank, the hook and the parameters |
/// | then | the steps, as a u64, and each bucket's state |
/// | from version 2 | the loss scale, as an f64, and a list of each parameter's weights |
/// | the last 32 | the SHA-256 of all earlier bytes |
///
/// A plain value is its size in bytes, as a u64, and its bytes. A list is its count, as a u64, and
/// then its elements: as one value if they are plain. A type with `serialize` is its version, as a
/// u32, and then its values. Those of a `DeviceArray` are its `DataType`, and the list of its
/// bytes. A parameter's weights are a list of bytes, which is empty unless they differ between the
/// ranks. The feedback in a state of version 1 is taken to have the next step's loss scale.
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
