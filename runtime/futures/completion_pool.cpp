#include "runtime/futures/completion_pool.hpp"

#include <antiphon/error.hpp>

#include "runtime/futures/host.hpp"
#include "runtime/system/insist.hpp"
#include "runtime/system/thread.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <algorithm>
#include <utility>

namespace antiphon {
namespace {

/// How long the queue may stand still before another thread joins in.
constexpr std::chrono::milliseconds patience{2};
/// How long the end of the process waits for continuations that belong to no runtime.
constexpr std::chrono::seconds exit_grace{1};

thread_local CompletionPool* current_pool = nullptr;

}  // namespace

CompletionPool::Blocked::Blocked(bool indefinitely) {
  if (CompletionPool* pool = current_pool) {
    const std::scoped_lock lock(pool->mutex_);
    if (indefinitely && pool->blocked_ + 1 >= max_threads) {
      throw Error(ErrorCode::deadlock, "Future::wait",
                  fmt::format("{} continuations are blocked already, and the last completion "
                              "thread must stay free; return the future instead of waiting for it",
                              pool->blocked_));
    }
    ++pool->blocked_;
    if (!pool->queue_.empty()) {
      pool->add_worker();
    }
  }
}

CompletionPool::Blocked::~Blocked() {
  if (CompletionPool* pool = current_pool) {
    const std::scoped_lock lock(pool->mutex_);
    --pool->blocked_;
  }
}

CompletionPool& CompletionPool::of(const std::shared_ptr<detail::Host>& host) {
  if (host) {
    return host->completion_pool();
  }
  return current_pool != nullptr ? *current_pool : process_pool();
}

CompletionPool& CompletionPool::process_pool() {
  // Never destroyed, since the destructor of any static object may still complete a future.
  static const auto& pool = *new auto(std::make_shared<CompletionPool>());
  static const struct JoinAtExit {
    ~JoinAtExit() {
      if (getpid() == process) {  // A forked child has none of the threads.
        pool->stop(TimePoint::clock::now() + exit_grace);
      }
    }
    pid_t process = getpid();
  } join_at_exit;
  return *pool;
}

void CompletionPool::enqueue(Entry entry) noexcept {
  std::unique_lock lock(mutex_);
  if (stopping_ && workers_ == 0 && this != &process_pool()) {
    lock.unlock();
    process_pool().enqueue(std::move(entry));
    return;
  }

  insist([&] { queue_.push_back(std::move(entry)); });
  if (workers_ == idle_ + blocked_) {
    add_worker();
  }
  if (!std::exchange(watching_, true)) {
    watch_wanted_.notify_one();
  }
}

void CompletionPool::retract(const void* label) noexcept {
  const std::scoped_lock lock(mutex_);
  constexpr std::ptrdiff_t most_searched =
      16;  // It has only just been added, if it is still there.
  const auto newest = queue_.end() - std::min(std::ssize(queue_), most_searched);
  if (const auto entry = std::ranges::find(newest, queue_.end(), label, &Entry::label);
      entry != queue_.end()) {
    queue_.erase(entry);
  }
}

void CompletionPool::add_worker() noexcept {
  try {
    if (!has_watcher_) {
      spawn(&CompletionPool::watch, "antiphon-watch");
      has_watcher_ = true;
    }
    if (idle_ > 0) {
      --idle_;
      ++summons_;
      work_available_.notify_one();
    } else if (workers_ < max_threads) {
      spawn(&CompletionPool::work, "antiphon-then");
      ++workers_;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Out of threads for now. The task stays queued, and the watcher or the next task tries again.
  }
}

void CompletionPool::spawn(void (CompletionPool::*body)(), const char* name) {
  threads_.reserve(threads_.size() + 1);
  threads_.push_back(start_thread(name, [self = shared_from_this(), body] { (*self.*body)(); }));
}

void CompletionPool::work() {
  current_pool = this;
  std::unique_lock lock(mutex_);
  while (!queue_.empty() || !stopping_) {
    if (queue_.empty()) {
      ++idle_;
      work_available_.wait(lock, [this] { return summons_ > 0 || stopping_; });
      --(summons_ > 0 ? summons_ : idle_);
      continue;
    }
    Task task = std::move(queue_.front().task);
    queue_.pop_front();
    ++started_;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
  }
  --workers_;
  current_pool = nullptr;
  watch_wanted_.notify_one();
  thread_ended_.notify_all();
}

void CompletionPool::watch() {
  std::unique_lock lock(mutex_);
  const auto finished = [this] { return stopping_ && queue_.empty() && workers_ == 0; };
  while (!finished()) {
    watch_wanted_.wait(lock, [&] { return watching_ || finished(); });
    const std::uint64_t before = started_;
    watch_wanted_.wait_for(lock, patience, finished);
    if (started_ == before) {
      watching_ = !queue_.empty();
      if (watching_) {
        add_worker();
      }
    }
  }
  has_watcher_ = false;
  thread_ended_.notify_all();
}

void CompletionPool::stop(TimePoint deadline) noexcept {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  work_available_.notify_all();
  watch_wanted_.notify_one();
  const auto all_ended = [this] { return workers_ == 0 && !has_watcher_; };
  if (current_pool != this && thread_ended_.wait_until(lock, deadline, all_ended)) {
    auto threads = std::exchange(threads_, {});
    lock.unlock();
    std::ranges::for_each(threads, &std::thread::join);
  }
}

CompletionPool::~CompletionPool() {
  // Threads that `stop` could not join. They have let go of the pool, or this is one.
  for (std::thread& thread : threads_) {
    thread.detach();
  }
}

}  // namespace antiphon
