#pragma once

#include "actors/algorithms/schedules/tree.hpp"
#include "actors/protocol/codec.hpp"
#include "actors/protocol/signature.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace antiphon {

/// Says which ranks made which call, once a signature check has found that the calls differ or that
/// a rank has refused its call. Ranks merge the reports that they receive, so all end with the
/// same.
class MismatchReport {
 public:
  /// For a block of ranks that all made the same call.
  static MismatchReport of_callers(Subtree ranks, const Signature& signature);
  static MismatchReport of_refusal(int rank, const Error& error);

  static MismatchReport decode(Bytes bytes);
  [[nodiscard]] std::vector<std::byte> encode() const;

  void merge(const MismatchReport& other);

  /// If so, the ranks may be out of step. After a mere refusal they are not.
  [[nodiscard]] bool calls_differ() const noexcept { return callers_.size() > 1; }

  /// `display_rank` gives the number by which the error calls a rank.
  [[nodiscard]] Error error(const std::function<int(int)>& display_rank) const;

 private:
  /// The ranks that made one call.
  struct Callers {
    Signature signature;
    std::int32_t lowest_rank = 0;
    std::int32_t count = 0;
  };

  std::vector<Callers> callers_;      ///< The first few, by lowest rank.
  std::optional<int> refusing_rank_;  ///< The lowest.
  std::string refusal_;
  ErrorCode refusal_code_ = ErrorCode::invalid_argument;
};

}  // namespace antiphon
