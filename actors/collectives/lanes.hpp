#pragma once

#include "actors/collectives/lane.hpp"
#include "actors/epitaphs.hpp"

#include <unordered_map>

namespace antiphon {

/// A rank's lanes. But for the world's, one exists only while it is in use. Of one that has failed,
/// the error stays, for calls that come late.
class Lanes {
 public:
  Lanes(Router& router, Ledger& ledger, Launches& launches, std::shared_ptr<const Members> world);

  void post(const Lane::Collective& collective);
  void interrupt(CollectiveOperation& collective, const Interruption& why);

  void on_vote(int peer, const Frame& frame);
  void on_abort(int peer, const Frame& frame);
  void on_member_exited(const Frame& frame);
  /// `peer` has begun to shut down. Collectives in which it has done its part can still succeed.
  void on_departure(int peer);
  /// Fails the collectives of every group that `peer` belongs to, now and later.
  void on_loss(int peer);
  /// Fails the collectives of `context`, now and later, and tells nobody.
  void abandon(Context context, const Error& error);
  void fail_all(const Error& error);

  /// Where this rank stands in the collective `number` of `context`.
  [[nodiscard]] Testimony testimony_on(Context context, std::uint64_t number);

 private:
  /// Calls `action` on the lane of `context`, making it if need be and dropping it if it can.
  template <class Action>
  void with_lane(Context context, Action action);
  template <class Action>
  void with_each_lane(Action action);

  Lane::Services services_;

  Lane world_;
  std::unordered_map<Context, Lane> others_;
  Epitaphs failures_;
};

}  // namespace antiphon
