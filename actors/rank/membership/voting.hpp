#pragma once

#include "actors/rank/membership/consensus.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace antiphon {

/// How `agree` decides while no member has gone: by two passes of the barrier's pattern.
///
/// The first pass is an all-reduce of the votes. The second tells a rank that every member has the
/// result, so it may return that result. If a member goes meanwhile, the others stop voting and run
/// a `Consensus`. That picks the result of the first pass if any survivor has it, since some rank
/// may have returned it.
class Voting {
 public:
  Voting(PeerTable& peers, Context sequence) noexcept : peers_(peers), sequence_(sequence) {}

  /// Starts on decision `number`.
  void begin(std::uint64_t number, Decision vote) noexcept;
  void on_vote(PeerId peer, const VoteHeader& header) { arrived_.push_back({peer, header}); }
  /// Goes as far as it can. Returns whether both passes are over.
  [[nodiscard]] bool advance(const Members& members);
  /// Drops the votes for decisions before `number`.
  void discard_before(std::uint64_t number) noexcept;

  /// The decided value, after both passes. Before that, this rank's input for the consensus.
  void write_value(ConsensusValue& value) const { value.assign(1, std::byte{votes_}); }
  /// A `Consensus::Choose` for such inputs.
  [[nodiscard]] static std::optional<ConsensusValue> choose(
      std::span<const ConsensusValue* const> inputs);
  [[nodiscard]] static Decision decision_of(const ConsensusValue& value) noexcept;

 private:
  struct Vote {
    PeerId peer;
    VoteHeader header;
  };

  PeerTable& peers_;
  Context sequence_;
  std::uint64_t number_ = 0;
  std::uint8_t votes_ = 0;
  std::size_t next_step_ = 0;  ///< It counts on through the second pass.
  std::vector<Vote> arrived_;
};

}  // namespace antiphon
