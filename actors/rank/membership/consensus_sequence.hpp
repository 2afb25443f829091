#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/membership/regroups.hpp"
#include "actors/rank/membership/voting.hpp"

#include <cstdint>
#include <memory>
#include <vector>

namespace antiphon {

/// The decisions of one group or key on one `ConsensusTopic`, one after another.
///
/// A call gets the first decision that no earlier call has returned, so a call that has failed can
/// be repeated. A decision needs every survivor, so no survivor is more than one decision behind.
/// The sequence therefore keeps only its last decision, for the members that have yet to hear.
class ConsensusSequence {
 public:
  using Call = std::shared_ptr<ConsensusOperation>;

  struct Shared {
    RankState& state;
    FailureDetector& detector;
    Regroups& regroups;
    std::uint64_t departures = 0;  ///< Grows whenever a peer goes.
  };

  ConsensusSequence(Shared& shared, Context id) noexcept
      : shared_(shared), id_(id), voting_(shared.state.peers, id) {}

  [[nodiscard]] Context id() const noexcept { return id_; }
  [[nodiscard]] bool has_calls() const noexcept { return !calls_.empty(); }
  /// Whether this rank has made its call for decision `number`.
  [[nodiscard]] bool has_called(std::uint64_t number) const noexcept {
    return number < number_ || (number == number_ && members_);
  }

  void post(Call call);
  void interrupt(ConsensusOperation& call, const Interruption& why);
  void fail_calls(const Error& error);
  void on_frame(PeerId peer, const Frame& frame);
  void on_vote(PeerId peer, const VoteHeader& header);
  /// A pending `regroup` tells its leader which newcomers are waiting now.
  void on_newcomers_changed();
  /// Goes as far as it can. Call it after any peer's departure.
  void advance();

 private:
  /// Contributes the input of the first call.
  void begin();
  /// Returns whether `last_decision_` has a new decision.
  bool try_decide();
  /// Moves an `agree` from voting to a consensus.
  void stop_voting();
  void complete_first_call();
  /// The consensus for decision `number_`, or for the next one.
  Consensus& consensus_for(std::uint64_t number);
  [[nodiscard]] bool has_departed_member();

  Shared& shared_;
  Context id_;
  std::vector<Call> calls_;
  bool must_begin_ = false;

  std::uint64_t number_ = 0;  ///< Of the first decision that this rank does not know.
  ConsensusValue last_decision_;
  bool is_last_returned_ = true;

  std::shared_ptr<const Members> members_;  ///< Null until a call has begun on decision `number_`.
  Voting voting_;
  bool is_voting_ = false;
  std::unique_ptr<Consensus> current_;
  std::unique_ptr<Consensus> next_;
  std::uint64_t departures_checked_ = 0;  ///< No member was among these.
};

}  // namespace antiphon
