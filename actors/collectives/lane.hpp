#pragma once

#include "actors/collectives/abort.hpp"
#include "actors/collectives/agreement.hpp"
#include "actors/collectives/bulk_job.hpp"
#include "actors/collectives/prelude.hpp"
#include "actors/ledger.hpp"

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>

namespace antiphon {

/// The collectives of one group or key. They run one at a time, in the order issued.
///
/// A rank that gives up on one can no longer keep in step, so its lane fails for good, and it tells
/// the others. They give up in turn as soon as they need anything more from it, but not before:
/// it may have finished the collective that they are still in.
///
/// A collective that NCCL carries leaves the lane once it has its stamp, and ends by itself.
class Lane {
 public:
  using Collective = std::shared_ptr<CollectiveOperation>;

  /// What all lanes of a rank share.
  struct Services {
    Router& router;
    Ledger& ledger;
    Launches& launches;
    std::shared_ptr<const Members> world;
    /// The peers that have gone, first first. No new collective that needs one can succeed.
    std::vector<int> departed;
    /// Lets the owner look at a lane after a job has moved it on.
    std::function<void(Context)> after_job;
  };

  Lane(Services& services, Context context, std::shared_ptr<const Members> team,
       std::optional<Error> failure)
      : services_(services),
        context_(context),
        members_(std::move(team)),
        failure_(std::move(failure)) {}

  void post(Collective collective);
  void interrupt(CollectiveOperation& collective, const Interruption& why);

  void on_vote(int peer, const Frame& frame);
  void on_abort(int peer, const Abort& abort);
  /// `peer` will post nothing more, but has done its part in every collective that can succeed.
  void on_departure(int peer);
  /// `peer` may have stopped at any point.
  void on_loss(int peer);
  /// Another member has seen a member exit. Only the collective in progress can still succeed.
  void on_member_exited(const Abort& news);
  /// Fails everything, for a reason that the others will hear of in another way.
  void abandon(const Error& error);

  /// Whether a new lane, given the same `failure`, would do just the same.
  [[nodiscard]] bool idle() const noexcept {
    return queue_.empty() && votes_.empty() && launched_.empty();
  }
  /// Whether the collective `number`, or a later one, is pending.
  [[nodiscard]] bool has_queued(std::uint64_t number) const noexcept {
    return queue_.empty() ? !launched_.empty() && launched_.back().collective->number >= number
                          : queue_.back()->number >= number;
  }
  [[nodiscard]] const std::optional<Error>& failed_with() const noexcept { return failure_; }

 private:
  /// The progress of the collective at the front.
  struct Turn {
    Turn(Router& router, BallotBox& votes, const CollectiveOperation& collective)
        : agreement(router, votes, collective) {}

    Agreement agreement;
    std::optional<Execution> rider;
    std::shared_ptr<BulkJob> job;
  };

  struct Launched {
    Collective collective;
    std::shared_ptr<Launch> launch;
  };

  void note_abort(const Abort& abort);
  void run();
  /// Returns false if the collective at the front must wait.
  bool get_ready(const Collective& collective);
  void begin_turn(const Collective& collective);
  void set_up(const Collective& collective, Turn& turn);
  void refuse(CollectiveOperation& collective, const Error& error);
  bool advance_turn(Turn& turn);
  void redo_staged();
  void end_prelude_turn();
  void leave_turn() noexcept;
  void end_turn(const std::optional<Error>& error);
  void succeed(const Collective& collective);
  bool has_sequel(CollectiveOperation& collective);
  void on_job_finished(const std::optional<Error>& error);
  void on_landed(const Collective& collective, const std::optional<Error>& error);
  [[nodiscard]] Launch* launch_of(const CollectiveOperation& collective) const noexcept;
  void fail(const Error& error, Tell whom);
  [[nodiscard]] std::optional<Error> silence_of(int peer);
  [[nodiscard]] std::optional<Error> first_departure();

  Services& services_;
  Context context_;
  std::shared_ptr<const Members> members_;  ///< Null until a call or an abort has said which it is.
  std::deque<Collective> queue_;
  std::optional<Turn> turn_;
  std::unique_ptr<Prelude> prelude_;
  std::shared_ptr<Job> download_;  ///< Of the factor of the collective at the front.
  /// What a rider in place has been given, in case it turns out that other ranks are on GPUs.
  Processor::Memory backup_;
  std::list<Launched> launched_;
  BallotBox votes_;
  std::set<int> quitters_;
  std::optional<Error> first_abort_;
  std::optional<Error> failure_;
};

}  // namespace antiphon
