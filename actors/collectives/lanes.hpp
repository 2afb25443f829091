#pragma once

#include "actors/collectives/lane.hpp"

#include <unordered_map>

namespace antiphon {

/// A rank's lanes. That of a key exists only while it is in use. Of one that has failed, the error
/// stays, for calls that come late.
class Lanes {
 public:
  Lanes(Router& router, Ledger& ledger);

  void post(const Lane::Collective& collective);
  void interrupt(CollectiveOperation& collective, const Interruption& why);

  /// The peer whose vote every collective needs first, unless this rank is alone.
  [[nodiscard]] std::optional<int> first_voter() const noexcept;

  void on_vote(int peer, const Frame& frame);
  void on_abort(int peer, const Frame& frame);
  /// `peer` has begun to shut down. Collectives in which it has done its part can still succeed.
  void on_departure(int peer, const Error& error);
  /// Fails every collective, now and later.
  void fail_all(const Error& error, bool tell_others);

 private:
  /// Calls `action` on the lane of `context`, making it if need be and dropping it if it can.
  template <class Action>
  void with_lane(Context context, Action action);
  template <class Action>
  void with_each_lane(Action action);

  Lane::Services services_;
  Lane world_;
  std::unordered_map<Context, Lane> keyed_;
  std::unordered_map<Context, Error> failed_keys_;
};

}  // namespace antiphon
