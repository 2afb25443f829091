#pragma once

#include <antiphon/blocks.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/group.hpp>

#include <cstdint>

namespace antiphon {

/// Gives every member the newest state, and returns its step. Every survivor calls it, newcomers
/// too, typically after `Group::regroup`.
///
/// The newest state is that of the lowest rank with the highest `step`. A buffer is sent only to
/// the ranks whose copy differs, and in parallel from all ranks that have it. All ranks pass
/// buffers of the same types and counts, on any device. A buffer that is not contiguous is always
/// sent. The buffers are borrowed, and the list is copied.
///
/// If members are lost meanwhile, the survivors start again, and all get the same state. The next
/// `Group::agree` reports the loss. The call fails with `ErrorCode::peer_lost` if no survivor has
/// the newest state. After any failure, a buffer that differed from that state is unspecified.
///
/// Buffers of other types or counts fail the call on all ranks, with `ErrorCode::mismatch`. But if
/// the job is past step 0 and only a newcomer differs, only the newcomer fails. It must then shut
/// down or exit, since the others wait for that.
ANTIPHON_API Future<std::uint64_t> sync_state(const Group& group, const BufferList& state,
                                              std::uint64_t step);

}  // namespace antiphon
