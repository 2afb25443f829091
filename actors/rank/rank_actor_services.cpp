#include "actors/rank/rank_actor.hpp"

// The rank actor's handling of requests and replies, and of the peers that only make calls.
namespace antiphon {

void RankActor::post_service_operation(Operation& operation) {
  if (auto* const call = as<CallOperation>(operation)) {
    calls_.post(*call);
  } else if (auto* const channel = as<ChannelOperation>(operation)) {
    calls_.open(*channel);
  } else if (auto* const serve = as<ServeOperation>(operation)) {
    servers_.start(*serve);
  } else {
    servers_.drain(*as<DrainOperation>(operation));
  }
}

void RankActor::interrupt_service_operation(Operation& operation, const Interruption& why) {
  if (auto* const call = as<CallOperation>(operation)) {
    calls_.interrupt(*call, why);
  } else if (auto* const channel = as<ChannelOperation>(operation)) {
    calls_.close(*channel);
  } else if (auto* const serve = as<ServeOperation>(operation)) {
    servers_.stop(*serve, why.fixed_error.value_or(failure(why.code, "the server was stopped")));
  } else if (auto* const drain = as<DrainOperation>(operation)) {
    servers_.interrupt(*drain, why);
  } else {
    Servers::interrupt(*as<ServedCall>(operation), why);
  }
}

void RankActor::handle_ended_children() {
  state_.self.loop().note_progress();
  while (Operation* const child = state_.requests.next_ended_child()) {
    const auto owner = std::move(child->completion.state);
    auto* const call = as<CallOperation>(*child->parent);
    call != nullptr ? calls_.on_child_ended(*call, *child) : servers_.on_child_ended(*child);
  }
}

// Service peers.

void RankActor::on(const message::ServiceConnected& news) {
  Operation* const owner = news.owner && !news.owner->is_finished ? news.owner.get() : nullptr;
  auto* const channel = owner != nullptr ? as<ChannelOperation>(*owner) : nullptr;
  if (channel != nullptr && news.error) {
    calls_.on_connect_failed(*channel, *news.error);
  }
  if (!news.connection || (channel == nullptr && !news.connection->is_to_client)) {
    return;
  }

  Peer& peer = service_peers_.add(*news.connection);
  detector_.on_peer_added(peer.id);
  auto* const serve = owner != nullptr ? as<ServeOperation>(*owner) : nullptr;
  if (channel != nullptr) {
    calls_.on_connected(*channel, peer, *news.connection);
  } else if (serve != nullptr && serve->takes_requests.load()) {
    servers_.on_client_connected(*serve, peer.id, *news.connection);
  } else {
    service_peers_.say_goodbye(peer);
  }
}

bool RankActor::admit_service_frame(Peer& peer, const ServicePeer& service, const Frame& frame) {
  ServicePeers::check(service, frame);
  if (header_of<FrameKind>(frame) != FrameKind::goodbye) {
    return true;
  }
  const auto reason = static_cast<ShutdownReason>(header_of<ControlHeader>(frame).value);
  service_peers_.disconnect(peer, Departure::from_shutdown(reason));
  return false;
}

void RankActor::handle_service_departures() {
  service_peers_.on_poll(
      [this](const Peer& peer) {
        sender_to(peer.id).fail_all();
        receiver_.on_service_peer_gone(peer.id);
        calls_.on_peer_gone(peer);
        servers_.on_peer_gone(peer.id);
      },
      [this](PeerId id) {
        senders_.extract(id);
        receiver_.forget(id);
      });
}

}  // namespace antiphon
