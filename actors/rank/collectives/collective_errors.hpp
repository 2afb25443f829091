#pragma once

#include "actors/operations/collective_task.hpp"
#include "actors/rank/interruption.hpp"

namespace antiphon {

/// How far the queue of an interrupted collective has come.
struct QueueProgress {
  /// The collective that the queue is waiting for.
  const CollectiveOperation& front;
  const CollectiveTask* task = nullptr;  ///< Its task, if one is running.
  bool is_detached = false;              ///< NCCL has it instead.
};

/// The error of `collective`, which is being cancelled or has timed out.
[[nodiscard]] Error interruption_error(const CollectiveOperation& collective,
                                       const QueueProgress& progress, const Interruption& why);

/// The error that a signature check has found.
[[gnu::cold, gnu::noinline]] [[nodiscard]] Error mismatch_error(const CollectiveTask& task);

/// The error of a collective whose queue has failed earlier, with `cause`.
[[gnu::cold, gnu::noinline]] [[nodiscard]] Error follow_on_error(
    const CollectiveOperation& collective, const Error& cause);

}  // namespace antiphon
