#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/owning_list.hpp>
#include <antiphon/timeout.hpp>

#include <atomic>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace antiphon {

/// The completion threads. They run the continuations that no thread is waiting for.
///
/// The first worker starts with the first task. A monitor thread adds a worker whenever the queue
/// has stalled, so a continuation that blocks holds up no other. If the system refuses a thread,
/// the monitor logs a warning and keeps trying. The queue has at most one entry for each
/// continuation that the program has attached.
class CompletionPool : public std::enable_shared_from_this<CompletionPool> {
 public:
  /// The most workers. A wait without a deadline that would block the last of them throws.
  static constexpr std::size_t max_threads = 256;

  /// Marks the calling thread as blocked, if it is a worker, so that another worker takes over.
  class Blocked {
   public:
    explicit Blocked(bool indefinitely);
    Blocked(const Blocked&) = delete;
    Blocked& operator=(const Blocked&) = delete;
    ~Blocked();
  };

  ~CompletionPool();

  /// The pool of `host`. Without a host, the calling thread's pool, or else the process's pool.
  static CompletionPool& of(const std::shared_ptr<detail::Host>& host) noexcept;

  /// Starts the monitor early, so that it exists when threads run out. Its warnings go to `host`.
  void start_monitor(std::weak_ptr<detail::Host> host) noexcept;
  /// Does the monitor's work for the pool of `host` and the process's pool, if their monitors could
  /// not be started. Threads that wait for a future call this.
  static void retry_starting_threads(const std::shared_ptr<detail::Host>& host) noexcept;

  /// Queues `task` without allocating. Returns the pool that took the task; see `stop`.
  CompletionPool& submit(std::shared_ptr<detail::PoolTask> task) noexcept;
  /// Queues a function that does not throw. Throws `std::bad_alloc`.
  template <std::invocable Function>
  void submit(Function function) {
    submit(std::make_shared<FunctionTask<Function>>(std::move(function)));
  }
  /// Takes a task that was submitted to this pool out of the queue. Returns false if it has left.
  bool remove(detail::PoolTask& task) noexcept;

  /// Runs the queued tasks and joins the threads. A thread that is still in a user's code at
  /// `deadline`, or that is the caller, ends by itself later; call again to join it. Tasks that are
  /// submitted afterwards go to the process's pool.
  void stop(TimePoint deadline) noexcept;

 private:
  template <class Function>
  struct FunctionTask final : detail::PoolTask {
    explicit FunctionTask(Function&& body) : function(std::move(body)) {}
    void run() noexcept override { function(); }

    Function function;
  };
  using Lock = std::unique_lock<std::mutex>;

  void run_worker();
  void run_monitor();
  void add_worker() noexcept;
  void add_worker_or_warn(Lock& lock) noexcept;
  bool try_start_thread(void (CompletionPool::*body)(), const char* name) noexcept;

  std::mutex mutex_;
  std::condition_variable wake_worker_;
  std::condition_variable wake_monitor_;
  std::condition_variable thread_ended_;
  detail::OwningList<detail::PoolTask> queue_;
  std::vector<std::thread> threads_;
  std::weak_ptr<detail::Host> host_;
  std::uint64_t tasks_started_ = 0;
  std::size_t workers_ = 0;
  std::size_t idle_workers_ = 0;     ///< Asleep, and not yet told to wake up.
  std::size_t pending_wakeups_ = 0;  ///< Wake-ups that no worker has consumed yet.
  std::size_t blocked_workers_ = 0;  ///< Asleep inside a task.
  bool has_monitor_ = false;
  bool is_monitoring_ = false;  ///< False while the monitor sleeps because the queue is empty.
  bool is_out_of_threads_ = false;
  bool has_warned_ = false;  ///< Since a thread was last started.
  bool is_stopping_ = false;
  std::atomic<bool> needs_retry_ = false;  ///< The monitor could not be started.
};

}  // namespace antiphon
