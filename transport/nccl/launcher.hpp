#pragma once

#include "runtime/futures/completion_pool.hpp"
#include "runtime/loop/backoff.hpp"
#include "transport/nccl/communicator.hpp"

#include <array>
#include <condition_variable>
#include <list>
#include <thread>

namespace antiphon::nccl {

/// The thread that makes a rank's NCCL calls, any of which may block for a while. Launches are
/// enqueued strictly in the order of submission, also across communicators.
///
/// An abort can wait for the whole GPU, and so for later launches. Aborts therefore run on `pool`.
class Launcher {
 public:
  explicit Launcher(std::shared_ptr<CompletionPool> pool);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Aborts every communicator.
  ~Launcher();

  /// Moves from `task`, unless it throws.
  void submit(std::shared_ptr<Communicator> communicator, LaunchTask& task);
  /// The communicator's launches post no further status. Their buffers are destroyed once the GPU
  /// no longer uses them.
  void abort(Communicator& communicator) noexcept;

 private:
  struct QueuedLaunch {
    std::shared_ptr<Communicator> communicator;
    LaunchTask task;
    /// The communicator's entry for `open_`, allocated by `submit` so that the thread need not.
    std::list<std::shared_ptr<Communicator>> open_node;
  };

  void run() noexcept;
  /// Returns false when the thread must end.
  bool await_work(bool made_progress);
  bool launch_next();
  void close(const std::shared_ptr<Communicator>& communicator) noexcept;
  void close_aborted() noexcept;

  std::shared_ptr<CompletionPool> pool_;
  std::mutex mutex_;
  std::condition_variable wakeup_;
  std::list<QueuedLaunch> inbox_;
  std::atomic<bool> has_work_ = false;
  bool is_ending_ = false;

  // Only the launcher's thread uses these.
  std::list<QueuedLaunch> queue_;
  std::list<std::shared_ptr<Communicator>> open_;
  /// Launches alternate between two chains on the GPU, so that a send and a receive can overlap.
  /// More chains could fill the GPU with kernels that wait for their peers, and leave no room for
  /// the earliest kernel.
  std::array<std::shared_ptr<const Event>, 2> last_ends_;
  Backoff backoff_;

  std::thread thread_;
};

}  // namespace antiphon::nccl
