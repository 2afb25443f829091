#include "actors/api/rank_system.hpp"

#include "actors/rank_actor.hpp"
#include "actors/transport_actor.hpp"
#include "actors/worker.hpp"

#include <caf/actor_cast.hpp>
#include <caf/actor_system.hpp>
#if CAF_MAJOR_VERSION > 0
#include <caf/init_global_meta_objects.hpp>
#endif

#include <utility>
#include <variant>

namespace antiphon {
namespace {

#if CAF_MAJOR_VERSION > 0
/// CAF's table of types may not grow while any actor system runs, a host program's included. So
/// this is done when the library is loaded.
[[maybe_unused]] const bool are_types_known = [] {
  caf::core::init_global_meta_objects();
  caf::init_global_meta_objects<caf::id_block::antiphon_private>();
  return true;
}();
#endif

template <class Message>
void send(const caf::actor& receiver, Message message) {
  auto element = insist([&] {
#if CAF_MAJOR_VERSION == 0
    return caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(message));
#else
    // A copy, since this allocates again after it has taken the message.
    return caf::make_mailbox_element(nullptr, caf::make_message_id(), Message(message));
#endif
  });
  receiver->enqueue(std::move(element), nullptr);
}

template <class Actor>
Actor& actor_of(const caf::actor& handle) noexcept {
  return static_cast<Actor&>(*caf::actor_cast<caf::abstract_actor*>(handle));
}

template <class Actor, class Message>
struct Parcel {
  Actor* to = nullptr;
  Message message;
};

}  // namespace

struct RankSystem::Actors final : Scheduler::Courier {
  Actors(Scheduler& owner, bool is_direct) noexcept
      : scheduler(owner), takes_shortcuts(is_direct) {}

  /// Like `send`, but if no other message is waiting, this one is spared the mailbox. That would be
  /// two fifths of a small collective's instructions (`antiphon-bench --ops all_reduce --sizes 8`).
  template <class Actor, class Message>
  void tell(const caf::actor& receiver, Message message) {
    if (takes_shortcuts && scheduler.is_idle()) {
      next.emplace<Parcel<Actor, Message>>(
          Parcel<Actor, Message>{&actor_of<Actor>(receiver), std::move(message)});
      scheduler.run_first(*this);
    } else {
      send(receiver, std::move(message));
    }
  }

  void deliver() override {
    // The handler may well tell the next.
    std::visit(
        [](auto& parcel) { parcel.to->on(decltype(parcel.message)(std::move(parcel.message))); },
        next);
  }

  Scheduler& scheduler;
  bool takes_shortcuts;
  std::variant<Parcel<RankActor, message::Arrived>, Parcel<RankActor, message::Post>,
               Parcel<RankActor, message::Finished>, Parcel<Worker, message::Advance>,
               Parcel<TransportActor, message::Advance>>
      next;

  caf::actor rank;
  /// One is enough: its jobs run on the loop, since a hand-over costs more than a chunk.
  caf::actor worker;
  std::vector<caf::actor> transports;
  caf::actor nccl;
};

RankSystem::RankSystem(Loop& loop, Ledger& ledger, RankConfig config)
    : loop_(loop),
      config_(std::move(config)),
      router_(config_.world->rank(), config_.world->size(), config_.settings, config_.transports,
              config_.heap.get(), *this, ledger.journal().counters()),
      actors_(std::make_unique<Actors>(loop.scheduler(), config_.settings.inline_bytes > 0)) {
  for (const auto& transport : config_.transports) {
    transport->watch(loop.poller());
  }
  loop.scheduler().set_up([&](caf::actor_system& system) {
    actors_->rank = system.spawn<RankActor>(&router_, &loop, &ledger, &config_);
    actors_->worker = system.spawn<Worker>(&router_);
    actors_->nccl = system.spawn<TransportActor>(&router_);
    for (std::size_t index = 0; index < config_.transports.size(); ++index) {
      actors_->transports.push_back(system.spawn<TransportActor>(&router_));
    }
  });
  rank_ = &actor_of<RankActor>(actors_->rank).rank();
  loop.attach(router_);
}

RankSystem::~RankSystem() {
  Scheduler& scheduler = loop_.scheduler();
  const auto run_until_idle = [&] {
    while (scheduler.run()) {
    }
  };
  send(actors_->rank, message::Halt{insist([] {
         return failure(ErrorCode::shutdown, "it was not over when the shutdown timeout passed");
       })});
  run_until_idle();
  actors_.reset();  // An actor that nobody can reach any more ends.
  run_until_idle();
  scheduler.stop();
  for (const auto& transport : config_.transports) {
    transport->close(router_.ended_in_order());
  }
  if (config_.after_loss && router_.has_lost_a_peer()) {
    config_.after_loss();
  }
}

std::string_view RankSystem::transport_to(int peer) noexcept {
  return config_.transports[router_.transport_of(peer)]->name();
}

template <class Message>
void RankSystem::post_to_rank(Message message) {
  loop_.post(
      [this, message = std::move(message)]() mutable { send(actors_->rank, std::move(message)); });
}

bool RankSystem::send_at_once(const Postcard& postcard) {
  return loop_.cut_in([&] { return rank_->send_at_once(postcard); });
}

void RankSystem::take_back(std::shared_ptr<ReturnedLetter> letter) {
  post_to_rank(message::TakeBack{std::move(letter)});
}
void RankSystem::post(AnyOperation operation) {
  loop_.post([this, post = message::Post{std::move(operation)}]() mutable {
    actors_->tell<RankActor>(actors_->rank, std::move(post));
  });
}
void RankSystem::cancel(AnyOperation operation) {
  post_to_rank(message::Cancel{std::move(operation)});
}
void RankSystem::abort(std::shared_ptr<const Members> team, Context context, const Error& error) {
  post_to_rank(message::Abort{std::move(team), context, error});
}
void RankSystem::close(std::shared_ptr<detail::State> closed, ShutdownReason reason) {
  post_to_rank(message::Close{std::move(closed), reason});
}

void RankSystem::resume(std::weak_ptr<Job> job) {
  loop_.post([this, job = std::move(job)] { send(actors_->worker, message::Resume{job}); });
}

void RankSystem::arrived(int peer) {
  actors_->tell<RankActor>(actors_->rank, message::Arrived{peer});
}

void RankSystem::finished(std::shared_ptr<Job> job) {
  actors_->tell<RankActor>(actors_->rank, message::Finished{std::move(job)});
}

void RankSystem::alarm() {
  loop_.scheduler().leave_mail([this] { send(actors_->rank, message::Alarm{}); });
}

void RankSystem::flush(int peer) {
  send(actors_->transports[router_.transport_of(peer)], message::Flush{peer});
}

void RankSystem::advance(std::shared_ptr<Job> job) {
  const auto peer = job->peer();
  if (!peer && !job->uses_nccl()) {
    actors_->tell<Worker>(actors_->worker, message::Advance{std::move(job)});
    return;
  }
  actors_->tell<TransportActor>(
      peer ? actors_->transports[router_.transport_of(*peer)] : actors_->nccl,
      message::Advance{std::move(job)});
}

}  // namespace antiphon
