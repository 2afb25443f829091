#pragma once

#include "actors/rank/collectives/backend.hpp"
#include "actors/rank/context_failure.hpp"
#include "actors/rank/interruption.hpp"
#include "actors/rank/rank_state.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <vector>

namespace antiphon {

/// The collectives of one group or key. They run one at a time, in the order of their calls.
///
/// A rank that gives up on a collective is out of step with the others, so its queue fails for good
/// and it tells them. Each of them fails as soon as it needs another frame from that rank, but not
/// before, since that rank may have finished the collective that they are still in.
class CollectiveQueue {
 public:
  using Collective = CollectiveBackend::Collective;

  /// What all queues of a rank share.
  struct Shared {
    RankState& state;
    std::function<CollectiveBackend&(const CollectiveOperation&)> choose_backend;
    FailedContexts failed;
    /// The peers that have gone, those that were lost first. No collective with one can start.
    std::vector<PeerId> departed{};  // NOLINT(readability-redundant-member-init)
    /// The queues that want `poll` in the next turn.
    std::vector<Context> to_poll{};  // NOLINT(readability-redundant-member-init)
    /// The queues that want `resume` when a peer has been connected.
    std::vector<Context> awaiting_endpoints{};  // NOLINT(readability-redundant-member-init)
    std::size_t chunked_tasks = 0;
  };

  [[gnu::cold, gnu::noinline]] CollectiveQueue(Shared& shared, Context context);

  // Starting and advancing collectives.

  void post(Collective collective);
  void on_signature(PeerId peer, const Frame& frame);
  /// Returns false if no collective wants the chunk.
  [[nodiscard]] bool on_chunk(const message::ChunkArrived& chunk);
  void on_advanced(const message::CollectiveAdvanced& reply);
  void on_custom_reduced(const message::CustomReduced& reply);
  void on_detached_done(const Collective& collective, const std::optional<Error>& error);
  /// Something that the queue may be waiting for has happened.
  void resume();
  /// Resumes a task that has yielded, or whose `poll_condition` holds. Returns whether it has.
  bool poll();

  // Failures.

  void interrupt(CollectiveOperation& collective, const Interruption& why);
  /// `peer` has given up on this context.
  [[gnu::cold, gnu::noinline]] void on_peer_failed(PeerId peer, const ContextFailure& news);
  /// Another member has seen a member exit. Only the running collective can still succeed.
  [[gnu::cold, gnu::noinline]] void on_member_exited(const ContextFailure& news);
  /// `peer` will post nothing more, but has done its part in every collective that can succeed.
  void on_departure(PeerId peer);
  /// `peer` may have stopped at any point.
  void on_loss(PeerId peer);
  /// Fails everything, for a reason that the other ranks hear of in another way.
  void abandon(const Error& error);
  /// Takes back the buffers of the running collective, since the rank has halted.
  void halt() { drop_task(); }

  void on_group_dropped() noexcept { belongs_to_live_group_ = false; }
  /// Drops the signatures of calls that this rank has not made, if a member has gone.
  void drop_unusable_signatures() noexcept;
  /// Whether it can be destroyed. A group's own queue stays for as long as the group.
  [[nodiscard]] bool empty() const noexcept { return is_idle() && !belongs_to_live_group_; }
  [[nodiscard]] OperationStatus status_of(std::uint64_t number) const noexcept;
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

 private:
  struct Detached {
    Collective collective;
    CollectiveBackend* backend;
  };

  [[nodiscard]] bool is_idle() const noexcept {
    return queue_.empty() && detached_.empty() && inbox_.signatures.empty() && !is_task_lent_;
  }
  void start_next();
  /// Returns false if the collective at the front must wait.
  bool start_task();
  [[gnu::noinline]] void make_task(const Collective& collective);
  void advance(PeerId frame_source = 0, const Frame* frame = nullptr);
  [[gnu::noinline]] void on_task_unfinished(Progress progress);
  void end_check();
  void end_collective();
  void succeed(CollectiveOperation& collective, bool has_unsent_frames);
  [[gnu::cold, gnu::noinline]] void refuse(CollectiveOperation& collective, const Error& error);
  /// Ends a task that may be unfinished.
  void drop_task();
  std::shared_ptr<CollectiveTask> take_task() noexcept;

  void note_failure_elsewhere(const ContextFailure& news);
  /// Why `peer` will send nothing more in this context, if that is so.
  [[nodiscard]] std::optional<Error> error_if_gone(PeerId peer);
  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::optional<Error> first_departure();
  [[gnu::cold, gnu::noinline]] void fail(const Error& error, Audience audience);
  void tell(Audience audience, FrameKind kind, const Error& error);

  Shared& shared_;
  RankState& state_;
  Context context_;
  /// Null until a call or a failure has said which group this is.
  std::shared_ptr<const Members> members_;
  bool belongs_to_live_group_ = false;

  detail::OwningList<CollectiveOperation> queue_;
  CollectiveBackend* backend_ = nullptr;  ///< Of the collective at the front, once it is chosen.
  std::shared_ptr<CollectiveTask> task_;  ///< The running task of that collective.
  std::shared_ptr<CollectiveTask> reusable_task_;  ///< Of the last collective that succeeded.
  CollectiveInbox inbox_;
  bool is_task_lent_ = false;    ///< A worker has the task.
  bool has_new_events_ = false;  ///< Something has happened since the task was lent.
  bool has_yielded_ = false;
  bool is_polled_ = false;
  std::list<Detached> detached_;

  std::set<PeerId> failed_peers_;
  /// A failure that the running collective may still escape.
  std::optional<Error> pending_failure_;
  std::optional<Error> failure_;
};

}  // namespace antiphon
