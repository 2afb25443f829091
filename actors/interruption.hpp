#pragma once

#include <antiphon/error.hpp>

#include "actors/operations/members.hpp"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace antiphon {

/// Where a rank stands in an operation that has timed out on another.
enum class Standing : std::uint8_t {
  silent,   ///< It has not answered.
  absent,   ///< It is not in the operation.
  present,  ///< It is waiting too.
  failed,   ///< Its group or key has failed already.
  held_up,  ///< It has made the call, but its stream has not come that far.
};

struct Testimony {
  int peer = 0;
  Standing standing = Standing::silent;
  std::string last_call{};         // NOLINT(readability-redundant-member-init)
  std::optional<Error> failure{};  // NOLINT(readability-redundant-member-init)
};

/// Why an operation is being ended from outside.
struct Interruption {
  ErrorCode code;
  std::string what_happened;  ///< "was cancelled", "timed out after 5 s"
  /// After a timeout, of the ranks that it needed.
  std::span<const Testimony> testimonies{};  // NOLINT(readability-redundant-member-init)
  /// If set, the whole story, whatever the operation was doing.
  std::optional<Error> verdict{};  // NOLINT(readability-redundant-member-init)

  /// The ranks of `team` that have one of two standings.
  [[nodiscard]] std::vector<int> ranks_that_are(Standing one, Standing other,
                                                const Members& team) const;
  /// The error of an operation that says `reason` for itself, with what `ranks` did last.
  [[nodiscard]] Error error(std::string reason, std::vector<int> ranks, const Members& team) const;
};

/// "rank 1", "ranks 4 to 7", or "ranks 2, 5", of which a long list is cut. They are in order.
[[nodiscard]] std::string ranks_text(std::span<const int> ranks);

}  // namespace antiphon
