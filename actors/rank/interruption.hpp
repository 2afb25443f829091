#pragma once

#include "actors/operations/members.hpp"
#include "actors/protocol/frames.hpp"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace antiphon {

/// A peer's answer to a timeout probe.
struct StatusReply {
  PeerId peer = 0;
  OperationStatus status = OperationStatus::no_reply;
  std::string last_call{};          // NOLINT(readability-redundant-member-init)
  std::optional<Error> failure{};   // NOLINT(readability-redundant-member-init)
  std::uint64_t frames_before = 0;  ///< `Peer::frames_heard` when the peer was asked.
};

/// Why an operation is ended from outside: by a cancellation, a timeout or an abort.
struct Interruption {
  ErrorCode code;
  std::string what_happened;  ///< "was cancelled", "timed out after 5 s"
  /// After a timeout, from the peers that the operation needed, sorted by peer.
  std::span<const StatusReply> replies{};  // NOLINT(readability-redundant-member-init)
  /// If set, this is the operation's error, whatever the operation was doing.
  std::optional<Error> fixed_error{};  // NOLINT(readability-redundant-member-init)

  /// The ranks of `members` whose replies have one of `statuses`, in order.
  [[nodiscard]] std::vector<int> ranks_with(std::initializer_list<OperationStatus> statuses,
                                            const Members& members) const;

  /// The error of an operation that gives `reason` and names `ranks`. After a timeout it adds what
  /// those ranks last did.
  [[nodiscard]] Error error(std::string reason, std::vector<int> ranks,
                            const Members& members) const;
};

}  // namespace antiphon
