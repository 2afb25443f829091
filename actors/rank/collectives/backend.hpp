#pragma once

#include "actors/operations/collective_task.hpp"

#include <cstdint>
#include <memory>

namespace antiphon {

/// Runs the collectives of one kind of memory: on the host, staged through the host, or on NCCL.
///
/// A collective runs as one or more `CollectiveTask`s, each of which begins with a signature check.
/// The queue asks a backend to set up each task, and to say what follows it.
class CollectiveBackend {
 public:
  using Collective = std::shared_ptr<CollectiveOperation>;

  /// What follows a signature check in which all calls were the same.
  enum class Next : std::uint8_t {
    done,          ///< The data has travelled in the frames of the check.
    run_schedule,  ///< The task now has a plan, and must be advanced to its end.
    another_task,  ///< The queue chooses a backend again, and starts a new task.
    /// The backend runs the rest by itself, and reports to `CollectiveQueue::on_detached_done`. The
    /// next collective may start.
    detached,
  };

  virtual ~CollectiveBackend() = default;

  /// Whether a task may start now. `has_earlier_running` says that earlier collectives of the queue
  /// are still running. If there is another reason to wait, the backend resumes the queue later.
  [[nodiscard]] virtual bool prepare(const Collective& collective, bool has_earlier_running) = 0;
  /// Sets up `task` for its collective. An `Error` that it throws is this rank's refusal of the
  /// call.
  virtual void set_up(CollectiveTask& task) = 0;
  [[nodiscard]] virtual Next after_check(CollectiveTask& task) = 0;

  /// Asks the backend to end a collective that is detached.
  virtual void interrupt(const CollectiveOperation& /*collective*/, const Error& /*error*/) {}
  /// The queue has dropped a collective that is not detached. If other ranks may not know that,
  /// `error` is the reason to tell them.
  virtual void abandon(const CollectiveOperation& /*collective*/, const Error* /*error*/) {}
};

}  // namespace antiphon
