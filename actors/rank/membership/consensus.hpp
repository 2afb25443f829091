#pragma once

#include "actors/rank/membership/failure_detector.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace antiphon {

/// What a consensus frame says of one member of the group.
struct MemberRecord {
  enum class Report : std::uint8_t { nothing, exited, unreachable };

  Report report = Report::nothing;
  std::uint8_t is_chosen = 0;  ///< It belongs to the new group.
};

/// The agreement of a group's survivors on who they are. It is Paxos, with the lowest survivor as
/// the leader, and takes two round trips.
///
/// The leader collects a promise from every member that has not gone. It then proposes the latest
/// proposal that any of them has accepted, since that may have been decided, or else the present
/// members. The proposal is decided once all of them have accepted it. They must be more than half
/// of the members that are not known to have exited, so two quorums of one group always share a
/// member, unless one has outlived the other.
///
/// A promise needs no state, since a member follows a new leader only after it has disconnected
/// from the earlier ones.
class MembershipConsensus {
 public:
  MembershipConsensus(PeerTable& peers, FailureDetector& detector, Context id) noexcept
      : peers_(peers), detector_(detector), id_(id) {}

  /// This rank has called `shrink`, perhaps not for the first time. Until then it only listens.
  void join(std::shared_ptr<const Members> members);
  void on_frame(PeerId peer, const Frame& frame);
  /// Goes as far as it can. Call it after `join`, `on_frame`, and any peer's departure.
  void advance();

  [[nodiscard]] bool has_joined() const noexcept { return members_ != nullptr; }
  /// The peers of the new group, once that is decided.
  [[nodiscard]] const std::optional<std::vector<PeerId>>& decision() const noexcept {
    return decision_;
  }
  /// Why no decision is possible for now, if that has been found since the last call.
  [[nodiscard]] std::optional<Error> take_failure() {
    return std::exchange(failure_, std::nullopt);
  }

 private:
  struct Proposal {
    std::uint64_t ballot = 0;
    std::vector<MemberRecord> records;
  };

  [[nodiscard]] const Departure* departure_of(int rank) const noexcept {
    return rank != members_->rank() ? peers_.departure_of(members_->peer(rank)) : nullptr;
  }
  [[nodiscard]] std::vector<PeerId> other_survivors() const;
  [[nodiscard]] std::optional<Error> lack_of_quorum() const;
  [[nodiscard]] std::optional<Error> lack_of_resources() const;

  void lead();
  void propose(const std::vector<PeerId>& others);
  void decide(const Proposal& proposal);
  void on_no_quorum(PeerId leader, const Error& reason);
  void accept_reports(PeerId from, const Proposal& proposal);
  /// Sends the accepted proposal, with what this rank knows of the members that have gone.
  void send_to(PeerId peer, FrameKind kind);

  PeerTable& peers_;
  FailureDetector& detector_;
  Context id_;
  std::shared_ptr<const Members> members_;
  int leader_ = -1;  ///< The rank that this one follows, which may be itself.
  bool must_promise_ = false;
  Proposal accepted_;
  std::set<PeerId> waiting_peers_;  ///< They wait for the decision, or for `no_quorum`.
  std::optional<std::vector<PeerId>> decision_;
  std::optional<Error> failure_;

  // The leader's.
  std::map<PeerId, Proposal> promises_;
  std::vector<PeerId> proposed_to_;
  std::set<PeerId> accepted_by_;
  std::uint32_t proposals_made_ = 0;
  bool must_keep_members_ = false;  ///< An earlier leader's proposal may have been decided.
};

}  // namespace antiphon
