#include "actors/api/rank_system.hpp"

#include "actors/api/caf_messages.hpp"
#include "actors/rank/rank_actor.hpp"
#include "actors/transport/nccl/nccl_actor.hpp"
#include "actors/transport/transport_actor.hpp"
#include "actors/worker/worker.hpp"
#include "runtime/loop/caf_actor.hpp"

#include <caf/actor_system.hpp>

#include <algorithm>
#include <utility>

#if CAF_MAJOR_VERSION > 0
#include <caf/init_global_meta_objects.hpp>
#endif

namespace antiphon {
namespace {

#if CAF_MAJOR_VERSION > 0
/// CAF's table of types may not grow while any actor system runs, including a host program's. So
/// the types are registered when the library is loaded.
[[maybe_unused]] const bool are_types_registered = [] {
  caf::core::init_global_meta_objects();
  caf::init_global_meta_objects<caf::id_block::antiphon_private>();
  return true;
}();
#endif

/// Keeps a CAF actor alive, for as long as it is needed.
template <class State, class ActorAddress>
class Spawned {
 public:
  using Actor = CafActor<State, ActorAddress>;

  void spawn(caf::actor_system& spawner, ActorSystem& system, Loop& loop) {
    handle_ = spawner.spawn<Actor>(&system);
    address = actor().address_on(loop);
  }

  [[nodiscard]] Actor& actor() const noexcept {
    return static_cast<Actor&>(*caf::actor_cast<caf::abstract_actor*>(handle_));
  }

  ActorAddress address;

 private:
  caf::actor handle_;
};

}  // namespace

// They are destroyed in reverse order. NCCL's thread ends before the rank actor gives up its GPUs,
// and the rank actor's tasks end before their endpoints.
struct RankSystem::Actors {
  std::shared_ptr<ActorSystem> system = std::make_shared<ActorSystem>();
  std::vector<Spawned<TransportActor, TransportAddress>> transports;
  Spawned<Worker, WorkerAddress> worker;
  Spawned<WorkerPoolActor, WorkerPoolAddress> worker_pool;
  Spawned<RankActor, RankAddress> rank;
  Spawned<NcclActor, NcclAddress> nccl;
};

RankSystem::RankSystem(Loop& loop, RankConfig config)
    : loop_(loop),
      after_loss_(std::move(config.after_loss)),
      shutdown_cause_(std::make_exception_ptr(
          failure(ErrorCode::shutdown, "it was still pending when the shutdown timeout passed"))),
      actors_(std::make_unique<Actors>()) {
  ActorSystem& system = *actors_->system;
  worker_pool_ = std::make_shared<WorkerPool>(actors_->system, config.settings.use_mailboxes);
  actors_->transports.resize(config.transports.size());
  system.spawn([&](caf::actor_system& spawner) {
    for (auto& transport : actors_->transports) {
      transport.spawn(spawner, system, loop);
    }
    actors_->worker.spawn(spawner, system, loop);
    actors_->worker_pool.spawn(spawner, system, loop);
    actors_->rank.spawn(spawner, system, loop);
    actors_->nccl.spawn(spawner, system, loop);
  });
  rank_ = actors_->rank.address;

  std::vector<const Handler<message::Poll>*> polled;
  std::vector halted{rank_.handler<message::Halt>(),
                     actors_->nccl.address.handler<message::Halt>()};
  for (const auto& transport : actors_->transports) {
    polled.push_back(&transport.address.handler<message::Poll>());
    halted.push_back(transport.address.handler<message::Halt>());
  }
  polled.push_back(&rank_.handler<message::Poll>());
  loop.attach(
      polled, rank_.handler<message::Alarm>(), std::move(halted),
      [executor = config.users_code, threads = config.completion_pool](Loop::UserWork task) {
        executor ? executor.submit(std::move(task)) : threads->submit(std::move(task));
      });

  try {
    start_actors(std::move(config));
  } catch (...) {
    loop.poller().close();  // It watches descriptors that the transports are about to close.
    worker_pool_->close();
    throw;
  }
  loop.run_messages();
}

void RankSystem::start_actors(RankConfig config) {
  RankActorConfig rank{.self = rank_,
                       .worker = actors_->worker.address,
                       .worker_pool = actors_->worker_pool.address,
                       .nccl = actors_->nccl.address,
                       .transports = {},
                       .transport_of_peer = {},
                       .world = config.world,
                       .first_name = make_peer_name(config.job_id),
                       .processors = config.processors,
                       .settings = config.settings,
                       .heap = config.heap,
                       .log = config.log,
                       .trace = std::move(config.trace),
                       .flight_record_file = std::move(config.flight_record_file)};
  for (PeerId peer = 0; peer < config.world->size(); ++peer) {
    const auto transport = std::ranges::find_if(
        config.transports, [peer](const auto& each) { return each->serves(peer); });
    rank.transport_of_peer.push_back(
        static_cast<std::size_t>(transport - config.transports.begin()));
    transport_names_.push_back((*transport)->name());
  }
  for (std::size_t index = 0; index < config.transports.size(); ++index) {
    const auto& spawned = actors_->transports[index];
    std::unique_ptr<Transport>& transport = config.transports[index];
    rank.transports.push_back({spawned.address, transport->name(), transport->shares_memory(),
                               transport->connects_on_demand(), transport->links_to_joined_peers(),
                               transport->links_to_service_peers()});
    spawned.actor().start(TransportActor::Config{std::move(transport), config.world->rank(),
                                                 config.settings, config.heap, spawned.address,
                                                 rank_});
  }
  actors_->worker.actor().start();
  actors_->worker_pool.actor().start(worker_pool_, loop_);
  actors_->nccl.actor().start(config.completion_pool);
  actors_->rank.actor().start(std::move(rank));
}

RankSystem::~RankSystem() = default;

Diagnostics RankSystem::stop() noexcept {
  Diagnostics last;
  last.wants_records = true;
  const auto close_links = [&] {
    send(rank_, message::ReadDiagnostics{{}, &last});
    loop_.run_messages();
    actors_->nccl.actor().stop();
    actors_->rank.actor().stop();
    for (const auto& transport : actors_->transports) {
      send(transport.address, message::CloseTransport{{}, last.all_said_goodbye});
    }
    loop_.run_messages();
    if (after_loss_ && last.has_lost_a_peer) {
      after_loss_();
    }
  };
  loop_.stop(shutdown_cause_, std::ref(close_links));
  after_loss_ = nullptr;
  worker_pool_->close();
  actors_.reset();
  return last;
}

}  // namespace antiphon
