#pragma once

#include <antiphon/store.hpp>
#include <antiphon/timeout.hpp>

#include "transport/bootstrap/rank_claim.hpp"
#include "transport/bootstrap/rendezvous.hpp"

#include <memory>
#include <string>

namespace antiphon {

/// The keys that one launch uses. Every release must keep `first_claim` and `failure` as they are,
/// since ranks of different releases find out about each other through those keys.
struct StoreKeys {
  explicit StoreKeys(const std::string& job_name) : prefix("antiphon/" + job_name + '/') {}

  /// What `rank` contributes to a round. In round 0, that is its `RankClaim`.
  [[nodiscard]] std::string value(int round, int rank) const {
    return prefix + std::to_string(round) + '/' + std::to_string(rank);
  }
  /// Rank 0 sets this key to end a round.
  [[nodiscard]] std::string result(int round) const {
    return prefix + std::to_string(round) + "/all";
  }
  /// Set when `rank` no longer needs the store.
  [[nodiscard]] std::string done(int rank) const { return prefix + "done/" + std::to_string(rank); }

  std::string prefix;
  std::string first_claim = prefix + "first";  ///< Every other claim is compared with this claim.
  std::string failure = prefix + "failure";    ///< The error that has ended the launch.
  std::string hint = prefix + "hint";          ///< Optional advice for the error of a timeout.
};

/// A `Store` with the further calls that a rendezvous needs.
class BootstrapStore : public Store {
 public:
  /// For errors: "the store", or "the rendezvous at node1:29500".
  [[nodiscard]] virtual std::string name() const = 0;
  /// Blocks until `key` or the launch's failure key is set, or until `deadline`. May return early.
  virtual void wait(const std::string& key, TimePoint deadline) = 0;
  /// Called on rank 0 when every rank has been claimed.
  virtual void on_all_arrived() {}
  /// Whether the user provides the store. Only the job is assumed to read such a store.
  [[nodiscard]] virtual bool is_user_provided() const noexcept { return false; }
  /// See `Rendezvous::master_address`.
  [[nodiscard]] virtual std::string master_address() const { return {}; }
};

/// Adapts a user's store, which must outlive the result. Waiting is done by polling.
[[nodiscard]] std::unique_ptr<BootstrapStore> poll_user_store(Store& store);

/// Claims a rank in `store`, and blocks until every rank has been claimed, or until `timeout` after
/// `start`. Each `all_gather` then has the same timeout. Throws `Error`.
///
/// On rank 0, the result's destructor waits until the other ranks have finished with the store,
/// because rank 0's process may be serving it.
[[nodiscard]] std::unique_ptr<Rendezvous> open_store_rendezvous(
    std::unique_ptr<BootstrapStore> store, const RankClaim& claim, Timeout timeout,
    TimePoint start = TimePoint::clock::now());

/// "ranks 2, 5 did not come to PLACE within 600 s; HINT"
[[nodiscard]] Error missing_ranks_error(const std::vector<int>& ranks, std::string_view place,
                                        Timeout timeout, std::string_view hint);

}  // namespace antiphon
