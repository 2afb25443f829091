#pragma once

#include "actors/rank/collectives/collective_queue.hpp"
#include "actors/rank/collectives/host_backend.hpp"
#include "actors/rank/collectives/nccl_backend.hpp"
#include "runtime/loop/backoff.hpp"
#include "runtime/system/queue_map.hpp"

namespace antiphon {

/// A rank's collective queues, by context, and the backends that they use.
class Collectives {
 public:
  Collectives(RankState& state, Launches& launches);

  /// Makes the queue if there is none. That may destroy other queues that are `empty`.
  CollectiveQueue& queue(Context context) { return queues_.get(context, shared_, context); }
  /// Null if there is none.
  [[nodiscard]] CollectiveQueue* find(Context context) const noexcept {
    return queues_.find(context);
  }
  /// Resumes the queue of `context`, if there is one.
  void resume(Context context) const;

  void on_poll(const message::Poll& poll) {
    if (shared_.chunked_tasks > 0) {
      poll_chunked_tasks(poll);
    }
  }
  void on_peer_connected();
  void on_group_dropped(Context context) noexcept;

  /// `peer` has begun to shut down. Collectives in which it has done its part can still succeed.
  void on_departure(PeerId peer);
  /// Fails the collectives of every group that `peer` belongs to, now and later.
  void on_loss(PeerId peer);
  /// Destroys the queues that no group needs, since they keep their members from being forgotten.
  void remove_unused_queues() noexcept;
  void forget(PeerId peer) noexcept { std::erase(shared_.departed, peer); }
  [[nodiscard]] bool has_failed(Context context) const noexcept {
    return shared_.failed.contains(context);
  }
  void fail_all(const Error& error);
  void halt();

 private:
  CollectiveBackend& choose_backend(const CollectiveOperation& collective) noexcept;
  [[gnu::noinline]] void poll_chunked_tasks(const message::Poll& poll);

  HostBackend host_;
  StagedBackend staged_;
  NcclBackend nccl_;
  CollectiveQueue::Shared shared_;
  QueueMap<Context, CollectiveQueue> queues_;
  Backoff backoff_;
};

}  // namespace antiphon
