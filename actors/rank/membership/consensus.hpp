#pragma once

#include "actors/rank/membership/failure_detector.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// What a consensus decides, or what one member contributes to that.
using ConsensusValue = std::vector<std::byte>;

/// The agreement of a group's survivors on one value. It is Paxos, with the lowest survivor as the
/// leader, and takes two round trips.
///
/// The leader collects a promise from every member that has not gone. It then proposes the latest
/// proposal that any of them has accepted, since that may have been decided, or else a value that
/// it computes from the promises' inputs. The proposal is decided once all of them have accepted
/// it. They must be more than half of the members that are not known to have exited, so two quorums
/// of one group always share a member, unless one has outlived the other.
///
/// A promise needs no state, since a member follows a new leader only after it has disconnected
/// from the earlier ones.
class Consensus {
 public:
  /// Computes the proposal from each rank's input, which is null for a member that has gone.
  /// Returns nothing to wait for other inputs.
  using Choose = std::optional<ConsensusValue> (*)(std::span<const ConsensusValue* const> inputs);

  Consensus(RankState& state, FailureDetector& detector, Context sequence,
            std::uint64_t number) noexcept
      : state_(state), detector_(detector), sequence_(sequence), number_(number) {}

  /// Gives this rank's input, or replaces it. Until the first call, the consensus only listens.
  void join(std::shared_ptr<const Members> members, Choose choose, ConsensusValue input);
  void on_frame(PeerId peer, const Frame& frame);
  /// Goes as far as it can. Call it after `join`, `on_frame`, and any peer's departure.
  void advance();

  /// Null until the value has been decided.
  [[nodiscard]] const ConsensusValue* decision() const noexcept {
    return is_decided_ ? &accepted_.value : nullptr;
  }
  /// Why no decision is possible for now, if that has been found since the last call.
  [[nodiscard]] std::optional<Error> take_failure() {
    return std::exchange(failure_, std::nullopt);
  }

 private:
  /// What a frame's sender knows of one member.
  enum class Report : std::uint8_t { nothing, exited, unreachable };

  struct Proposal {
    std::uint64_t ballot = 0;
    ConsensusValue value;
  };
  /// The contents of a frame.
  struct Contents {
    std::vector<Report> reports;
    Proposal proposal;
    ConsensusValue input;
  };

  [[nodiscard]] static Report report_of(const Departure* departure, FrameKind kind) noexcept;
  [[nodiscard]] const Departure* departure_of(int rank) const noexcept {
    return rank != members_->rank() ? state_.peers.departure_of(members_->peer(rank)) : nullptr;
  }
  [[nodiscard]] std::vector<PeerId> other_survivors() const;
  [[nodiscard]] std::optional<Error> lack_of_quorum() const;
  [[nodiscard]] std::optional<Error> lack_of_resources() const;

  void lead();
  /// Returns false if the inputs allow no proposal yet.
  bool propose(const std::vector<PeerId>& others);
  void decide();
  void on_no_quorum(PeerId leader, const Error& reason);
  void accept_reports(PeerId from, std::span<const Report> reports);
  /// Sends the accepted proposal, with what this rank knows of the members that have gone.
  void send_to(PeerId peer, FrameKind kind);

  RankState& state_;
  FailureDetector& detector_;
  Context sequence_;
  std::uint64_t number_;
  std::shared_ptr<const Members> members_;
  Choose choose_ = nullptr;
  ConsensusValue input_;
  int leader_ = -1;  ///< The rank that this one follows, which may be itself.
  bool must_promise_ = false;
  Proposal accepted_;
  std::set<PeerId> waiting_peers_;  ///< They wait for the decision, or for `no_quorum`.
  bool is_decided_ = false;
  std::optional<Error> failure_;

  // The leader's.
  std::map<PeerId, Contents> promises_;
  std::vector<PeerId> proposed_to_;
  std::set<PeerId> accepted_by_;
  std::uint32_t proposals_made_ = 0;
  bool must_keep_value_ = false;  ///< An earlier leader's proposal may have been decided.
};

}  // namespace antiphon
