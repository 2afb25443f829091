#pragma once

#include "runtime/loop/backoff.hpp"
#include "transport/nccl/communicator.hpp"

#include <condition_variable>
#include <list>
#include <map>
#include <thread>

namespace antiphon::nccl {

/// The thread that makes a rank's NCCL calls, any of which may block. It enqueues launches strictly
/// in the order of submission, also across communicators, and watches for their ends.
///
/// All launches on a GPU go to one stream. On separate streams, two kernels could start in
/// different orders on different ranks, and deadlock if a GPU has no room for both. With
/// NCCL_LAUNCH_ORDER_IMPLICIT=1, NCCL prevents that, so each communicator gets its own stream.
class Launcher {
 public:
  Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Abort the communicators first.
  ~Launcher();

  void submit(const std::shared_ptr<Communicator>& communicator, LaunchTask task);

 private:
  using Communicators = std::list<std::shared_ptr<Communicator>>;

  void run() noexcept;
  /// Returns false when the thread must end.
  bool await_work(bool made_progress);
  bool launch_next() noexcept;
  [[nodiscard]] std::shared_ptr<const SideStream> stream_on(Gpu& gpu, const Library& library);

  std::mutex mutex_;
  std::condition_variable wakeup_;
  Communicators inbox_;
  std::atomic<bool> has_work_ = false;
  bool is_ending_ = false;

  // Only the launcher's thread uses these.
  Communicators queue_;   ///< An entry for each launch.
  Communicators polled_;  ///< Those with launches in flight.
  std::map<Gpu*, std::shared_ptr<const SideStream>> streams_;
  Backoff backoff_;

  std::thread thread_;
};

}  // namespace antiphon::nccl
