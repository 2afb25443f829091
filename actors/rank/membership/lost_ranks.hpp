#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/rank_state.hpp"

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

namespace antiphon {

/// The peers that have been lost, and the calls of `next_lost_rank` that wait for one.
class LostRanks {
 public:
  explicit LostRanks(RankState& state) noexcept
      : state_(state), reported_(state.settings.max_failed_contexts) {}

  void post(const std::shared_ptr<LostRankOperation>& call);
  void interrupt(LostRankOperation& call, const Interruption& why);
  /// `peer` has shut down, or has been lost.
  void on_departure(const Peer& peer);
  void forget(PeerId peer) noexcept {
    std::erase_if(lost_, [&](const Loss& loss) { return loss.peer == peer; });
  }
  void fail_all(const Error& error);

 private:
  struct Loss {
    std::uint64_t number;  ///< From 1, in the order in which this rank heard of the losses.
    PeerId peer;
  };

  /// Completes `call` with a lost rank, or fails it if no member is left. Returns whether it has.
  bool try_complete(LostRankOperation& call);

  RankState& state_;
  std::vector<Loss> lost_;
  BoundedMap<Context, std::uint64_t> reported_;  ///< The last loss that each context was told of.
  std::list<std::shared_ptr<LostRankOperation>> waiting_;
};

}  // namespace antiphon
