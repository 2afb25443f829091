#pragma once

#include "runtime/futures/completion_pool.hpp"
#include "transport/nccl/launch_task.hpp"

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

namespace antiphon::nccl {

/// An NCCL communicator and its launches.
///
/// A non-blocking communicator starts a thread for each launch, and a blocking one cannot be
/// aborted while a thread is in a call on it. So there are two. The non-blocking *parent* is made
/// first, and a blocking *child* is split from it, with shared resources. Launches use the child.
/// The two share their abort flag, so aborting the parent ends the child's kernels and calls.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  /// Gives the stream for the communicator's launches. It is called on the launcher's thread.
  using StreamSource = std::function<std::shared_ptr<const SideStream>(Gpu&)>;

  Communicator(std::shared_ptr<const Library> library, Gpu& gpu, int rank, int size)
      : library_(std::move(library)), gpu_(gpu), rank_(rank), size_(size) {}

  // For the loop. These do not block.

  [[nodiscard]] const Library& library() const noexcept { return *library_; }
  /// Queues a launch for `launch_next`.
  void add(LaunchTask task);
  /// Aborts the communicator on threads of `pool`, whatever the launcher is doing. Its launches
  /// post no further status, and their buffers are destroyed once the GPU no longer uses them.
  void abort(CompletionPool& pool) noexcept;

  // For the launcher's thread. A failure is posted to a launch's status, and nothing is launched
  // after it.

  /// Advances the oldest queued launch, after connecting if need be. Returns false if it must be
  /// called again for that launch.
  [[nodiscard]] bool launch_next(const StreamSource& stream_source) noexcept;
  /// Checks the launches in flight. Returns whether one has ended.
  bool poll() noexcept;
  [[nodiscard]] bool needs_polling() noexcept;

 private:
  struct InFlight {
    LaunchTask task;
    Marker end;
  };
  /// A step of the abort. It is a member, so that aborting allocates nothing.
  struct AbortStep final : detail::PoolTask {
    AbortStep(Communicator& communicator, void (Communicator::*step)() noexcept) noexcept
        : owner(communicator), function(step) {}
    void run() noexcept override { (owner.*function)(); }

    Communicator& owner;
    void (Communicator::*function)() noexcept;
  };

  /// Returns whether the child is ready.
  [[nodiscard]] bool connect(LaunchStatus& status);
  void launch(LaunchTask task);
  void capture(LaunchTask task, Stream stream);
  void enqueue(LaunchBuffers& buffers, Stream stream);
  [[nodiscard]] Result issue(const Call& call, Type type, Op op, Stream on) const;
  /// Whether NCCL has finished the host side of every call on `handle`. Throws its error.
  [[nodiscard]] bool is_ready(Handle handle) const;
  /// Call it in an exception handler.
  void fail(LaunchStatus& status) noexcept;

  void abort_handles() noexcept;
  void release_buffers() noexcept;
  void release_in_flight() noexcept;

  std::shared_ptr<const Library> library_;
  Gpu& gpu_;
  int rank_;
  int size_;
  std::atomic<bool> is_stopped_ = false;  ///< It has failed, or is being aborted.
  AbortStep abort_handles_{*this, &Communicator::abort_handles};
  AbortStep release_buffers_{*this, &Communicator::release_buffers};

  std::mutex queue_mutex_;  ///< It is never held during a call of CUDA or NCCL.
  std::deque<LaunchTask> queued_;
  std::deque<InFlight> in_flight_;

  std::mutex parent_mutex_;
  Handle parent_ = nullptr;
  bool is_split_ = false;  ///< NCCL sets `child_` before the parent is ready again.

  std::mutex child_mutex_;
  Handle child_ = nullptr;
  bool is_connected_ = false;
  std::shared_ptr<const SideStream> stream_;
};

}  // namespace antiphon::nccl
