#pragma once

#include <antiphon/error.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace antiphon {

/// The rank that a process claims at a rendezvous, and the job that the process expects to join.
struct RankClaim {
  int protocol = 0;
  int rank = 0;
  int size = 1;
  std::string job_name;
  std::string process = this_process();

  /// For example "process 4711 on node3".
  static std::string this_process();
  /// Reads only `protocol` and `rank` from a claim whose protocol is not `own_protocol`.
  static RankClaim decode(std::string_view packed, int own_protocol);
  [[nodiscard]] std::string encode() const;

  /// The error to report if the two claims have different protocols or world sizes.
  [[nodiscard]] std::optional<Error> conflict_with(const RankClaim& other) const;
  /// The error to report when `other` has claimed the same rank.
  [[nodiscard]] Error duplicated_by(const RankClaim& other) const;
};

}  // namespace antiphon
