#pragma once

#include <antiphon/error.hpp>
#include <antiphon/timeout.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What a rendezvous must check when no launcher has done so, and how it says what is wrong.

namespace antiphon {

/// What a process says of itself on arriving.
struct Applicant {
  int protocol = 0;
  int rank = 0;
  int size = 1;
  std::string job_name;
  std::string process = this_process();

  /// "process 4711 on node3"
  static std::string this_process();
  /// The rest is read only if the protocol is `own_protocol`.
  static Applicant decode(std::string_view packed, int own_protocol);
  [[nodiscard]] std::string encode() const;

  /// Why the two cannot be in one job, if so. Their ranks are not compared.
  [[nodiscard]] std::optional<Error> conflict_with(const Applicant& other) const;
  /// `other` has the same rank.
  [[nodiscard]] Error duplicated_by(const Applicant& other) const;
};

/// "ranks 2, 5 did not come to PLACE within 600 s"
[[nodiscard]] Error absence_of(const std::vector<int>& ranks, std::string_view place,
                               Timeout timeout, std::string_view remark = {});

}  // namespace antiphon
