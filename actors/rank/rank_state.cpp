#include "actors/rank/rank_state.hpp"

namespace antiphon {

RankState::RankState(RankActorConfig config)
    : self(config.self),
      worker(config.worker),
      worker_pool(config.worker_pool),
      nccl(config.nccl),
      world(std::move(config.world)),
      processors(config.processors),
      settings(std::move(config.settings)),
      heap(std::move(config.heap)),
      log(std::move(config.log)),
      flight_record_file(std::move(config.flight_record_file)),
      recorder(self.loop(), std::move(config.trace)),
      stuck_future_warnings(self.loop(), log),
      requests(self, worker_pool, recorder, stuck_future_warnings, counters),
      directory(world, config.first_name),
      peers(world->rank(), std::move(config.transports), std::move(config.transport_of_peer)),
      aborted(settings.max_failed_contexts) {}

[[gnu::noinline]] void RankState::succeed_when_sent(Operation& operation) {
  peers.for_each_connected([&](const Peer& peer) {
    if (peer.id != peers.own_id() && operation.members->contains(peer.id)) {
      expect_frame_sent(operation);
      send(peer.transport, message::NotifyWhenSent{peer.id, &operation});
    }
  });
  if (operation.unsent_links == 0) {
    requests.succeed(operation);
  }
}

void RankState::succeed_when_sent_to_neighbours(Operation& operation) {
  operation.members->for_each_peer(Audience::neighbours, [&](PeerId peer) {
    expect_frame_sent(operation);
    send(peers.connect(peer).transport, message::NotifyWhenSent{peer, &operation});
  });
  if (operation.unsent_links == 0) {
    requests.succeed(operation);
  }
}

[[gnu::hot, gnu::flatten]] void RankState::on(const message::FrameSent& sent) {
  Operation& operation = *sent.operation;
  // A peer that has gone fails a send. Any other operation no longer needs that peer.
  if (!sent.has_left && operation.kind == OperationKind::send) {
    requests.fail(operation, peers.departure_error(*operation.members, sent.peer));
  } else if (--operation.unsent_links == 0) {
    requests.succeed(operation);
  }
}

}  // namespace antiphon
