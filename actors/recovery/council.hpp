#pragma once

#include "actors/recovery/lookout.hpp"
#include "actors/routing/router.hpp"

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace antiphon {

/// What a frame of a council says of one member of the group.
struct Seat {
  enum class Report : std::uint8_t { nothing, exited, cut_off };

  Report report = Report::nothing;
  std::uint8_t chosen = 0;  ///< It belongs to the new group.
};

/// The agreement of a group's survivors on who they are. It is Paxos, with the lowest survivor in
/// the chair.
///
/// The chair hears from every member that has not gone, and puts a motion: the latest that any of
/// them has accepted, since that may have been decided, or else the present members. It is decided
/// once all have assented. They must be more than half of those not known to have exited, so two
/// councils of one group always share a member, or the one has outlived the other.
///
/// A promise needs no state: a member turns to a new chair only once it has severed the old ones.
class Council {
 public:
  Council(Router& router, Lookout& lookout, Context id) noexcept
      : router_(router), lookout_(lookout), id_(id) {}

  /// This rank has called `shrink`, perhaps not for the first time. Until then it only listens.
  void attend(std::shared_ptr<const Members> team);
  void on_frame(int peer, const Frame& frame);
  /// Goes as far as it can. To be called after the other two, and after a departure.
  void advance();

  [[nodiscard]] bool is_attended() const noexcept { return members_ != nullptr; }
  /// The peers of the new group, once that is decided.
  [[nodiscard]] const std::optional<std::vector<int>>& decision() const noexcept {
    return decision_;
  }
  /// Why there can be none for now, if that has been found since the last call.
  [[nodiscard]] std::optional<Error> take_impasse() {
    return std::exchange(impasse_, std::nullopt);
  }

 private:
  struct Motion {
    std::uint64_t ballot = 0;
    std::vector<Seat> seats;
  };

  [[nodiscard]] bool has_gone(int rank) const noexcept {
    return rank != members_->rank() && router_.departure_of(members_->peer(rank)) != nullptr;
  }
  [[nodiscard]] std::vector<int> others_present() const;
  [[nodiscard]] std::optional<Error> lack_of_quorum() const;

  [[nodiscard]] std::optional<Error> own_handicap() const;

  void preside();
  void put_motion(const std::vector<int>& others);
  void decide(const Motion& motion);
  void on_impasse(int chair, const Error& reason);
  void heed(int peer, const Motion& motion);
  /// With the accepted motion, and what this rank knows of those who have gone.
  void tell(int peer, FrameKind kind);

  Router& router_;
  Lookout& lookout_;
  Context id_;
  std::shared_ptr<const Members> members_;

  int chair_ = -1;  ///< The rank that this one follows, which may be itself.
  bool owes_petition_ = false;
  Motion accepted_;
  std::set<int> askers_;  ///< Peers that are waiting for the decision, or for an impasse.
  std::optional<std::vector<int>> decision_;
  std::optional<Error> impasse_;

  // The chair's.
  std::map<int, Motion> petitions_;  ///< By peer.
  std::vector<int> addressed_;       ///< The peers to whom the latest motion was put.
  std::set<int> assents_;
  std::uint32_t motions_put_ = 0;
  bool is_bound_ = false;  ///< By an earlier chair's motion.
};

}  // namespace antiphon
