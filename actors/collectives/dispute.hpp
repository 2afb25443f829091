#pragma once

#include <antiphon/error.hpp>

#include "actors/algorithms/schedules/tree.hpp"
#include "actors/operations/members.hpp"
#include "actors/protocol/signature.hpp"
#include "runtime/kernels/bytes.hpp"

#include <optional>
#include <string>
#include <vector>

namespace antiphon {

/// Who called what, among some ranks that do not all agree. Merging is how it spreads, and every
/// rank ends with the same verdict.
class Dispute {
 public:
  /// Ranks that all made the same call.
  static Dispute of_callers(Block ranks, const Signature& signature);
  /// A rank that refused its own call.
  static Dispute of_refusal(int rank, const Error& error);
  static Dispute decode(Bytes bytes);
  [[nodiscard]] std::vector<std::byte> encode() const;

  /// Adds what is known of other ranks.
  void merge(const Dispute& other);

  /// Whether calls differ, so that the ranks may be out of step. After a mere refusal they are not.
  [[nodiscard]] bool is_mismatch() const noexcept { return factions_.size() > 1; }
  [[nodiscard]] Error verdict(const Members& team) const;

 private:
  struct Faction {
    Signature signature;
    std::int32_t lowest_rank = 0;
    std::int32_t size = 0;
  };

  std::vector<Faction> factions_;  ///< The first few, by lowest rank.
  std::optional<int> refuser_;     ///< The lowest.
  std::string refusal_;
  ErrorCode code_ = ErrorCode::invalid_argument;
};

}  // namespace antiphon
