#pragma once

#include "actors/rank/membership/consensus_sequence.hpp"

#include <cstdint>
#include <deque>
#include <list>
#include <unordered_map>

namespace antiphon {

/// A rank's consensus sequences, which serve `agree`, `regroup` and `shrink`.
///
/// It keeps the `max_failed_contexts` that were used last. The sequences of a dropped group stay
/// for a while, since other members may not have heard the last decision.
class ConsensusTable {
 public:
  ConsensusTable(RankState& state, FailureDetector& detector, Regroups& regroups) noexcept
      : shared_{state, detector, regroups} {}

  void post(ConsensusOperation& call);
  void interrupt(ConsensusOperation& call, const Interruption& why);
  void on_frame(PeerId peer, const Frame& frame);
  void on_newcomers_changed();
  void on_group_dropped(Context context);
  [[nodiscard]] bool has_called(Context sequence, std::uint64_t number) const;

  /// A consensus may itself have caused the departure, so it is advanced only by `on_poll`.
  void note_departure() noexcept {
    ++shared_.departures;
    has_new_departure_ = true;
    request_poll(shared_.state.self);
  }
  void on_poll() {
    if (has_new_departure_) {
      advance_all();
    }
  }

  /// Fails the calls, and takes no further part in any consensus.
  void close(const Error& error);

 private:
  using Sequences = std::list<ConsensusSequence>;

  /// Makes the sequence if there is none, which may remove the one that was used longest ago.
  ConsensusSequence& sequence(Context id);
  void remove(Context id) noexcept;
  void advance_all();

  ConsensusSequence::Shared shared_;
  Sequences sequences_;  ///< The one that was used last is at the back.
  std::unordered_map<Context, Sequences::iterator> by_id_;
  std::deque<Context> dropped_;  ///< The ids of dropped groups' sequences, oldest first.
  bool has_new_departure_ = false;
  bool is_closed_ = false;
};

}  // namespace antiphon
