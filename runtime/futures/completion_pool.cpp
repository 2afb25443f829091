#include "runtime/futures/completion_pool.hpp"

#include <antiphon/error.hpp>
#include <antiphon/promise.hpp>

#include "runtime/futures/host.hpp"
#include "runtime/futures/unhandled.hpp"
#include "runtime/system/thread.hpp"

#include <unistd.h>

#include <algorithm>
#include <functional>

namespace antiphon {
namespace {

/// How long the queue may stall before the monitor adds a worker.
constexpr std::chrono::milliseconds max_stall{2};
/// How long the monitor waits after the system has refused a thread.
constexpr std::chrono::milliseconds thread_retry_interval{50};
/// How long the process's exit waits for the continuations that belong to no runtime.
constexpr std::chrono::seconds exit_grace{1};

thread_local CompletionPool* current_pool = nullptr;

/// Never destroyed, since the destructor of any static object may still complete a future.
CompletionPool& process_pool() noexcept {
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): it runs when the library is loaded
  static const auto& pool = *new auto(std::make_shared<CompletionPool>());
  return *pool;
}

[[maybe_unused]] const CompletionPool* const preallocated_pool = &process_pool();

void stop_process_pool_at_exit() noexcept {
  static const struct StopAtExit {
    ~StopAtExit() {
      if (getpid() == process) {  // A forked child has none of the threads.
        process_pool().stop(TimePoint::clock::now() + exit_grace);
      }
    }
    pid_t process = getpid();
  } stop_at_exit;
}

}  // namespace

CompletionPool::Blocked::Blocked(bool indefinitely) {
  if (CompletionPool* pool = current_pool) {
    const std::scoped_lock lock(pool->mutex_);
    if (indefinitely && pool->blocked_workers_ + 1 >= max_threads) {
      static_assert(max_threads == 256);
      std::rethrow_exception(detail::make_failure(
          ErrorCode::deadlock, "Future::wait",
          "255 continuations are blocked already, and the last completion thread must stay free; "
          "return the future instead of waiting for it"));
    }
    ++pool->blocked_workers_;
    if (!pool->queue_.empty()) {
      pool->add_worker();
    }
  }
}

CompletionPool::Blocked::~Blocked() {
  if (CompletionPool* pool = current_pool) {
    const std::scoped_lock lock(pool->mutex_);
    --pool->blocked_workers_;
  }
}

CompletionPool::~CompletionPool() {
  // `stop` could not join these threads. Each has released the pool, or is the calling thread.
  std::ranges::for_each(threads_, &std::thread::detach);
}

CompletionPool& CompletionPool::of(const std::shared_ptr<detail::Host>& host) noexcept {
  if (host) {
    return host->completion_pool();
  }
  return current_pool != nullptr ? *current_pool : process_pool();
}

CompletionPool& CompletionPool::submit(std::shared_ptr<detail::PoolTask> task) noexcept {
  Lock lock(mutex_);
  if (this == &process_pool()) {
    stop_process_pool_at_exit();
  } else if (is_stopping_ && workers_ == 0) {
    lock.unlock();
    return process_pool().submit(std::move(task));
  }
  queue_.push_back(std::move(task));
  if (workers_ <= idle_workers_ + blocked_workers_) {
    add_worker();
  }
  if (!std::exchange(is_monitoring_, true)) {
    wake_monitor_.notify_one();
  }
  return *this;
}

bool CompletionPool::remove(detail::PoolTask& task) noexcept {
  const std::scoped_lock lock(mutex_);
  return queue_.remove(task) != nullptr;
}

void CompletionPool::stop(TimePoint deadline) noexcept {
  Lock lock(mutex_);
  if (!queue_.empty() && workers_ == 0) {
    add_worker();  // The earlier attempts have failed.
  }
  is_stopping_ = true;
  wake_worker_.notify_all();
  wake_monitor_.notify_one();
  const auto all_ended = [this] { return workers_ == 0 && !has_monitor_; };
  if (current_pool != this && thread_ended_.wait_until(lock, deadline, all_ended)) {
    auto threads = std::exchange(threads_, {});
    lock.unlock();
    std::ranges::for_each(threads, &std::thread::join);
  }
}

void detail::run_on_completion_thread(std::shared_ptr<PoolTask> task) noexcept {
  CompletionPool::of(nullptr).submit(std::move(task));
}

// Starting threads.

void CompletionPool::start_monitor(std::weak_ptr<detail::Host> host) noexcept {
  const std::scoped_lock lock(mutex_);
  host_ = std::move(host);
  has_monitor_ = has_monitor_ || try_start_thread(&CompletionPool::run_monitor, "antiphon-watch");
}

void CompletionPool::retry_starting_threads(const std::shared_ptr<detail::Host>& host) noexcept {
  for (CompletionPool* const pool : {&of(host), &process_pool()}) {
    if (pool->needs_retry_.load(std::memory_order_relaxed)) {
      Lock lock(pool->mutex_);
      pool->needs_retry_.store(false, std::memory_order_relaxed);
      if (!pool->queue_.empty()) {
        pool->add_worker_or_warn(lock);
      }
    }
  }
}

void CompletionPool::add_worker() noexcept {
  has_monitor_ = has_monitor_ || try_start_thread(&CompletionPool::run_monitor, "antiphon-watch");
  needs_retry_.store(!has_monitor_, std::memory_order_relaxed);
  if (idle_workers_ > 0) {
    --idle_workers_;
    ++pending_wakeups_;
    wake_worker_.notify_one();
    is_out_of_threads_ = false;
  } else if (workers_ < max_threads &&
             try_start_thread(&CompletionPool::run_worker, "antiphon-then")) {
    ++workers_;
  }
}

void CompletionPool::add_worker_or_warn(Lock& lock) noexcept {
  add_worker();
  if (is_out_of_threads_ && !std::exchange(has_warned_, true)) {
    auto host = host_.lock();
    lock.unlock();  // The log submits a task to this pool.
    log_warning(host.get(),
                "a completion thread cannot be started, so continuations are waiting; the process "
                "is out of threads (see `ulimit -u`) or of memory");
    host.reset();
    lock.lock();
  }
}

bool CompletionPool::try_start_thread(void (CompletionPool::*body)(), const char* name) noexcept {
  try {
    threads_.reserve(threads_.size() + 1);
    threads_.push_back(start_thread(name, [self = shared_from_this(), body] {
      current_pool = self.get();
      (*self.*body)();
      current_pool = nullptr;
    }));
    is_out_of_threads_ = false;
    has_warned_ = false;
  } catch (const std::exception&) {
    is_out_of_threads_ = true;
  }
  return !is_out_of_threads_;
}

// The threads.

void CompletionPool::run_worker() {
  Lock lock(mutex_);
  while (!queue_.empty() || !is_stopping_) {
    if (auto task = queue_.pop_front()) {
      ++tasks_started_;
      lock.unlock();
      task->run();
      task.reset();
      lock.lock();
    } else {
      ++idle_workers_;
      wake_worker_.wait(lock, [this] { return pending_wakeups_ > 0 || is_stopping_; });
      --(pending_wakeups_ > 0 ? pending_wakeups_ : idle_workers_);
    }
  }
  --workers_;
  wake_monitor_.notify_one();
  thread_ended_.notify_all();
}

void CompletionPool::run_monitor() {
  Lock lock(mutex_);
  const auto is_finished = [this] { return is_stopping_ && queue_.empty() && workers_ == 0; };
  while (!is_finished()) {
    wake_monitor_.wait(lock, [&] { return is_monitoring_ || is_finished(); });
    const std::uint64_t started_before = tasks_started_;
    wake_monitor_.wait_for(lock, is_out_of_threads_ ? thread_retry_interval : max_stall,
                           is_finished);
    if (tasks_started_ != started_before) {
      continue;
    }
    is_monitoring_ = !queue_.empty();
    if (is_monitoring_) {
      add_worker_or_warn(lock);
    }
    // Without a worker, nothing else would write the log.
    const auto is_diagnostic = std::mem_fn(&detail::PoolTask::is_diagnostic);
    if (auto* const found = is_out_of_threads_ ? queue_.find_if(is_diagnostic) : nullptr) {
      auto task = queue_.remove(*found);
      lock.unlock();
      task->run();
      task.reset();
      lock.lock();
    }
  }
  has_monitor_ = false;
  thread_ended_.notify_all();
}

}  // namespace antiphon
