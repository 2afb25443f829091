#include "actors/api/worker_pool.hpp"

#include "actors/api/caf_messages.hpp"
#include "actors/worker/worker.hpp"
#include "runtime/loop/caf_actor.hpp"

#include <caf/actor_system.hpp>

#include <exception>

namespace antiphon {

struct WorkerPool::PooledWorker {
  using Actor = CafActor<Worker, UserCodeWorkerAddress>;

  explicit PooledWorker(std::shared_ptr<ActorSystem> owner) : system(std::move(owner)) {
    system->spawn(
        [this](caf::actor_system& spawner) { handle = spawner.spawn<Actor>(system.get()); });
    actor().start();
  }

  [[nodiscard]] Actor& actor() const noexcept {
    return static_cast<Actor&>(*caf::actor_cast<caf::abstract_actor*>(handle));
  }

  std::shared_ptr<ActorSystem> system;  ///< A user's function may outlast the runtime's shutdown.
  caf::actor handle;
};

WorkerPool::WorkerPool(std::shared_ptr<ActorSystem> system, bool use_mailboxes)
    : use_mailboxes_(use_mailboxes), system_(std::move(system)) {}

WorkerPool::~WorkerPool() = default;

template <class Message>
void WorkerPool::run_on_idle_worker(Message& request) {
  std::list<PooledWorker> taken;
  std::unique_lock lock(mutex_);
  if (!system_) {
    lock.unlock();
    Worker::on(request);
    return;
  }
  if (idle_.empty()) {
    idle_.emplace_back(system_);
  }
  taken.splice(taken.end(), idle_, idle_.begin());
  lock.unlock();

  taken.front().actor().handle_now(std::move(request), use_mailboxes_);

  lock.lock();
  if (system_) {
    idle_.splice(idle_.begin(), taken);
  }
}

void WorkerPool::run(message::ReduceCustom request) {
  const auto collective = request.collective;
  const RankAddress rank = request.reply_to;
  try {
    run_on_idle_worker(request);
  } catch (...) {
    request = {};
    post(rank, message::CustomReduced{collective, Error::from(std::current_exception())});
  }
}

void WorkerPool::run(message::RunHook request) { run_on_idle_worker(request); }

void WorkerPool::close() noexcept {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  system_.reset();
}

}  // namespace antiphon
