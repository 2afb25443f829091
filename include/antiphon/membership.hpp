#pragma once

#include <optional>

// The arguments and results of `Group::agree` and `Group::regroup`, except `RegroupResult`, which
// is in group.hpp.

namespace antiphon {

/// The result of `Group::agree`. It is the same on every member that gets one.
struct Decision {
  /// Whether every surviving member passed `true`. The vote of a member that was lost during the
  /// call may be included.
  bool ok = false;
  /// Whether a member has gone, the group has failed or been aborted, or a newcomer is waiting and
  /// the group has room for it.
  bool should_regroup = false;

  friend bool operator==(const Decision&, const Decision&) = default;
};

/// Limits on the size of the new group. If the members give different limits, the strictest apply.
struct RegroupOptions {
  /// The call waits for newcomers until the group would have this many members.
  int min_size = 1;
  /// Newcomers are admitted only up to this size, and never beyond 512. The rest keep waiting.
  /// Survivors are never dropped.
  std::optional<int> max_size{};  // NOLINT(readability-redundant-member-init): as in options.hpp
};

}  // namespace antiphon
