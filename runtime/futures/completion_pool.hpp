#pragma once

#include <antiphon/detail/state.hpp>
#include <antiphon/timeout.hpp>

#include "runtime/system/insist.hpp"

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace antiphon {

/// The completion threads: they run the continuations that nobody waits for.
///
/// One thread does the work, and none exists until there is some. Another joins in only when the
/// queue has stopped moving, so a continuation that blocks holds up no other. The queue has at
/// most one entry for each continuation that the program has attached.
class CompletionPool : public std::enable_shared_from_this<CompletionPool> {
 public:
  using Task = std::function<void()>;

  /// When this many continuations are blocked, a further wait without a limit throws.
  static constexpr std::size_t max_threads = 256;

  /// Tells the pool, if this thread is one of its own, that it is about to sleep.
  class Blocked {
   public:
    explicit Blocked(bool indefinitely);
    Blocked(const Blocked&) = delete;
    Blocked& operator=(const Blocked&) = delete;
    ~Blocked();
  };

  ~CompletionPool();

  /// The pool of `host`. Without one, that of this thread, or else the process's.
  static CompletionPool& of(const std::shared_ptr<detail::Host>& host);

  template <class Function>
  void submit(Function task, const void* label = nullptr) noexcept {
    enqueue({insist([&] { return Task(std::move(task)); }), label});
  }
  /// Drops the task with `label` if it is among the newest. Without this, a waiter that runs each
  /// link of a loop before the pool gets to it would fill the queue with what is left of them.
  void retract(const void* label) noexcept;

  /// Runs what is queued and joins the threads. One that is still in a user's code at `deadline`,
  /// or is the caller, ends by itself later; call again to join it. Tasks that come afterwards go
  /// to the process's pool.
  void stop(TimePoint deadline) noexcept;

 private:
  struct Entry {
    Task task;
    const void* label;
  };

  static CompletionPool& process_pool();

  void work();
  void watch();
  void enqueue(Entry entry) noexcept;
  void add_worker() noexcept;
  void spawn(void (CompletionPool::*body)(), const char* name);

  std::mutex mutex_;
  std::condition_variable work_available_;
  std::condition_variable watch_wanted_;
  std::condition_variable thread_ended_;
  std::deque<Entry> queue_;
  std::vector<std::thread> threads_;
  std::uint64_t started_ = 0;  ///< Tasks ever started.
  std::size_t workers_ = 0;
  std::size_t idle_ = 0;     ///< Workers asleep, with no summons on its way.
  std::size_t summons_ = 0;  ///< Wake-ups that no worker has taken yet.
  std::size_t blocked_ = 0;  ///< Workers asleep inside a task.
  bool has_watcher_ = false;
  bool watching_ = false;
  bool stopping_ = false;
};

}  // namespace antiphon
