#pragma once

#include "actors/collectives/dispute.hpp"
#include "actors/collectives/execution.hpp"
#include "actors/operation.hpp"
#include "actors/routing/router.hpp"
#include "transport/stored_frame.hpp"

#include <optional>
#include <vector>

namespace antiphon {

/// The votes that have reached a lane and have not been counted. A peer can be only one collective
/// ahead, so there are at most two from each.
class BallotBox {
 public:
  /// Puts in a vote that is still on its link, and saves a copy if `count` does not use it up.
  template <class Count>
  void with_vote(int peer, const Frame& frame, Count count) {
    fresh_ = {peer, &frame};
    count();
    if (std::exchange(fresh_, {}).frame != nullptr) {
      stored_.push_back({peer, StoredFrame(frame)});
    }
  }

  /// The oldest vote from `peer`, or null.
  [[nodiscard]] const Frame* find(int peer) const noexcept;
  void remove(int peer) noexcept;
  void clear() noexcept { *this = {}; }
  [[nodiscard]] bool empty() const noexcept { return stored_.empty(); }

 private:
  struct Stored {
    int peer;
    StoredFrame frame;
  };
  struct Fresh {
    int peer = -1;
    const Frame* frame = nullptr;
  };

  std::vector<Stored> stored_;
  Fresh fresh_;
};

/// The opening of every collective, in which all ranks learn whether they made the same call.
///
/// Its frames follow a pattern that depends on the group's size alone, and it runs to its end
/// whatever is found. So ranks stay in step without numbering their calls, and a key needs no
/// state between them. A small collective rides on it: the same frames carry its data.
class Agreement final : private Wire {
 public:
  Agreement(Router& router, BallotBox& votes, const CollectiveOperation& collective);

  /// Before the first `advance`: says that this rank will not take part.
  void refuse(const Error& error);
  /// Before the first `advance`: says that peers may read this rank's buffers.
  void offer_loans() noexcept { can_lend_ = true; }

  /// Before the first `advance`: says that this rank's data is on a GPU, and is not what rides.
  void declare_gpu() noexcept { whereabouts_ = VoteHead::on_gpu; }

  /// Goes as far as the votes allow, taking `rider` along if there is one. Returns whether it is
  /// over.
  bool advance(Execution* rider);

  [[nodiscard]] bool over() const noexcept { return next_ == pattern_.size(); }
  /// The rank whose vote is missing, unless it is over.
  [[nodiscard]] int awaited_rank() const noexcept { return pattern_[next_].peer; }
  /// The ranks for which that vote speaks.
  [[nodiscard]] Block awaited_ranks() const noexcept;

  [[nodiscard]] const std::optional<Dispute>& dispute() const noexcept { return dispute_; }
  [[nodiscard]] bool has_mismatch() const noexcept { return dispute_ && dispute_->is_mismatch(); }
  [[nodiscard]] bool all_can_lend() const noexcept { return can_lend_; }
  /// Whether some ranks have declared a GPU and some have not. Their riders then get no further.
  [[nodiscard]] bool is_mixed() const noexcept {
    return whereabouts_ == (VoteHead::on_host | VoteHead::on_gpu);
  }

 private:
  [[nodiscard]] bool takes_riders() const noexcept { return !dispute_ && !is_mixed(); }

  bool send(int rank, std::uint64_t segment, Bytes data, bool stays) override;
  std::optional<Bytes> receive(int rank, std::uint64_t segment, MutableBytes place) override;
  bool release(int rank) override;

  Router& router_;
  BallotBox& votes_;
  const Members& members_;
  const Schedule& pattern_;
  Context context_;
  const Signature& signature_;
  std::size_t next_ = 0;
  bool can_lend_ = false;
  std::uint8_t whereabouts_ = VoteHead::on_host;
  std::optional<Dispute> dispute_;
};

}  // namespace antiphon
