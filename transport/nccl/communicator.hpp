#pragma once

#include "transport/nccl/launch_task.hpp"

#include <atomic>
#include <deque>

namespace antiphon::nccl {

/// A non-blocking NCCL communicator, its stream, and its launches in flight. The NCCL communicator
/// is created at the first launch.
class Communicator {
 public:
  Communicator(std::shared_ptr<const Library> library, Gpu& gpu, int rank, int size)
      : library_(std::move(library)), gpu_(gpu), rank_(rank), size_(size) {}

  // Any thread may call these.

  /// Sets the id that rank 0 has generated.
  void set_id(const UniqueId& id);
  /// Prevents further launches, and tells the launcher to abort this communicator.
  void mark_aborted() noexcept { is_aborted_ = true; }
  [[nodiscard]] bool is_aborted() const noexcept { return is_aborted_; }

  // One thread at a time may call these. A failure is posted to a launch's status, and marks the
  // communicator as aborted.

  /// Advances the launch of `task`, and takes its buffers. Returns true when the launch has been
  /// enqueued or has failed. On the GPU, the launch runs after `last_end`, if that is set. The
  /// launch's own end event then replaces `last_end`.
  [[nodiscard]] bool launch(LaunchTask& task, std::shared_ptr<const Event>& last_end) noexcept;
  /// Checks the launches in flight. Returns whether one has ended.
  bool poll() noexcept;
  [[nodiscard]] bool has_launches() const noexcept { return !in_flight_.empty(); }
  /// Whether NCCL may still add a kernel to the stream.
  [[nodiscard]] bool is_launching() const noexcept {
    return has_launches() && !in_flight_.back().end;
  }

  // These two close a communicator that is marked as aborted. Both block. They may run
  // concurrently, unless `is_launching`.

  void abort() noexcept;
  /// Destroys the launches' buffers, once the GPU no longer uses them.
  void release_buffers() noexcept;

 private:
  struct InFlight {
    LaunchTask task;
    std::shared_ptr<const Event> end;  ///< Null while NCCL is still enqueuing the launch.
  };

  [[nodiscard]] bool connect(LaunchStatus& status);
  /// Whether NCCL has finished the host side of every call so far.
  [[nodiscard]] bool is_ready() const;
  void issue(const Program& program);
  [[nodiscard]] Result issue(const Call& call, Type type, Op op) const;
  void finish_launch(InFlight& latest);
  void fail(LaunchStatus* fallback) noexcept;

  std::shared_ptr<const Library> library_;
  Gpu& gpu_;
  int rank_;
  int size_;
  std::atomic<bool> is_aborted_ = false;
  std::mutex mutex_;
  std::optional<UniqueId> id_;

  std::optional<SideStream> stream_;
  Handle handle_ = nullptr;
  std::optional<Op> premul_sum_;  ///< Of the launch that is being enqueued.
  std::deque<InFlight> in_flight_;
};

}  // namespace antiphon::nccl
