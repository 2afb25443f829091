#pragma once

#include "actors/messages.hpp"

#include <list>
#include <memory>
#include <mutex>
#include <utility>

namespace antiphon {

class ActorSystem;

/// The workers that run users' code, off the loop. An actor is serial and a user's function may
/// block, so each message gets a worker to itself. Workers are spawned on demand, and reused.
///
/// These workers have no threads. Each handles its message on the thread that calls `run`.
class WorkerPool {
 public:
  WorkerPool(std::shared_ptr<ActorSystem> system, bool use_mailboxes);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  // For any thread that does not hold the loop. They return when the message has been handled.
  void run(message::ReduceCustom request);
  void run(message::RunHook request);

  /// Ends the workers, each as soon as it is idle. Later messages are handled without an actor.
  void close() noexcept;

 private:
  struct PooledWorker;

  template <class Message>
  void run_on_idle_worker(Message& request);

  const bool use_mailboxes_;
  std::mutex mutex_;
  std::shared_ptr<ActorSystem> system_;  ///< Null after `close`.
  std::list<PooledWorker> idle_;
};

/// The actor through which handlers reach the pool. It finds a thread for each message.
class WorkerPoolActor {
 public:
  WorkerPoolActor(std::shared_ptr<WorkerPool> pool, Loop& loop)
      : pool_(std::move(pool)), loop_(loop) {}

  [[nodiscard]] static bool is_halted() noexcept { return false; }

  void on(message::ReduceCustom& request) {
    const detail::State* const operation = request.collective->state;
    loop_.run_off_loop(operation, [pool = pool_, own = std::move(request)]() mutable {
      pool->run(std::move(own));
    });
  }
  void on(message::DestroyFunction& request) {
    const detail::State* const operation = request.collective->state;
    loop_.run_off_loop(operation, [own = std::move(request)] {});
  }

 private:
  std::shared_ptr<WorkerPool> pool_;
  Loop& loop_;
};

}  // namespace antiphon
