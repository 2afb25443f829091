#pragma once

#include <antiphon/group.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace antiphon {

/// What a rank knows of its own state and the job's, across attempts to copy it.
struct StateVersion {
  std::uint64_t step = 0;
  /// False from the first write of a copy until its end, so also after a copy that has failed.
  bool is_intact = true;
  /// The highest step that any attempt has seen on any rank.
  std::uint64_t newest_seen = 0;
  /// The rank is a newcomer without a state of its own, whose step 0 must not replace the job's.
  bool is_placeholder = false;
  /// The rank is a newcomer whose state does not fit the job's. The others have not been told.
  bool is_rejected = false;
};

/// A collective. Returns the lowest rank that has an intact state of the highest step. It fails
/// with `ErrorCode::mismatch` unless all ranks have the same `description`, which is lines of text,
/// and with `peer_lost` if the state of `newest_seen` has gone. Afterwards that is the source's
/// step.
///
/// If only newcomers at step 0 differ from a job that is past step 0, only those fail. To the other
/// ranks they then look like any member that stops calling, and exits.
Future<int> choose_state_source(Group group, std::string description, StateVersion& version);

/// A collective. Makes each rank's `state` equal to that of `source`, and updates `version`. It
/// aborts `group` if it fails.
Future<void> copy_state(Group group, std::vector<Buffer> state, int source, StateVersion& version);

}  // namespace antiphon
