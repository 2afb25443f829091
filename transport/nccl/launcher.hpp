#pragma once

#include "runtime/futures/completion_pool.hpp"
#include "runtime/loop/backoff.hpp"
#include "transport/nccl/communicator.hpp"

#include <array>
#include <condition_variable>
#include <list>
#include <thread>

namespace antiphon::nccl {

/// The thread that makes a rank's calls of NCCL, any of which may block for a while. It launches
/// flights strictly in the order given, across communicators too.
///
/// An abort can wait for the whole GPU, and so for later launches. It is left to `pool`.
class Launcher {
 public:
  explicit Launcher(std::shared_ptr<CompletionPool> pool);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Aborts every communicator.
  ~Launcher();

  /// Takes `flight`, unless it throws.
  void submit(std::shared_ptr<Communicator> communicator, LaunchTask& flight);
  /// Its flights say no more, and their cargoes are destroyed once the GPU has let go of them.
  void abort(Communicator& communicator) noexcept;

 private:
  struct Waiting {
    std::shared_ptr<Communicator> communicator;
    LaunchTask flight;
  };

  void run() noexcept;
  /// Returns false when it is to end.
  bool await_work(bool has_moved);
  bool launch_next();
  void close(const std::shared_ptr<Communicator>& communicator) noexcept;
  void close_the_condemned() noexcept;

  std::shared_ptr<CompletionPool> pool_;
  std::mutex mutex_;
  std::condition_variable called_;
  std::list<Waiting> inbox_;
  std::atomic<bool> is_called_ = false;
  bool is_ending_ = false;

  // The thread's.
  std::list<Waiting> waiting_;
  std::vector<std::shared_ptr<Communicator>> open_;
  /// Launches join two queues on the GPU in turn, so that a send and a receive can overlap. More
  /// could fill it with kernels that wait for their peers, and leave no room for the earliest.
  std::array<std::shared_ptr<const Event>, 2> last_ends_;
  Backoff backoff_;

  std::thread thread_;
};

}  // namespace antiphon::nccl
