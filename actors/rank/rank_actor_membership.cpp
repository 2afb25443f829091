#include "actors/rank/rank_actor.hpp"

#include <utility>

// The rank actor's handling of peers that come and go, and of its own shutdown.
//
// A rank that shuts down sends `closing` on each link, delivers the messages that it has posted,
// and then sends `goodbye`. The peer answers with its own `goodbye`. After that no frame is in
// flight, so an MPI communicator can be freed safely.

namespace antiphon {
namespace {

/// The departure of a peer that only answers this rank's own shutdown.
Departure own_departure() { return {ErrorCode::shutdown, shutdown_error().reason()}; }

}  // namespace

void RankActor::post_membership_call(Operation& operation) {
  if (auto* const agree = as<AgreeOperation>(operation)) {
    const Members& members = *agree->members;
    agree->vote.should_regroup =
        state_.aborted.contains(agree->context) || state_.aborted.contains(agree->base_context) ||
        collectives_.has_failed(agree->context) ||
        (!regroups_.newcomers().empty() && members.size() < members.max_size());
  }
  if (auto* const consensus = as_consensus(operation)) {
    consensus_.post(*consensus);
  } else if (auto* const join = as<JoinOperation>(operation)) {
    regroups_.post(share(*join));
  } else {
    lost_ranks_.post(share(*as<LostRankOperation>(operation)));
  }
}

// New peers.

void RankActor::on(message::NewcomerArrived& news) {
  // A newcomer that has drawn a known name is disconnected, and comes again under another.
  if (!refusal_ && !state_.directory.find(news.newcomer->contact().name)) {
    regroups_.newcomers().add(std::move(news.newcomer));
    consensus_.on_newcomers_changed();
  }
}

void RankActor::on(const message::NewcomerLeft& news) {
  if (regroups_.newcomers().remove(news.name)) {
    consensus_.on_newcomers_changed();
  }
}

void RankActor::on_new_group() {
  for (const auto& [peer, stored] : std::exchange(early_failures_, {})) {
    on_context_failure(peer, stored.frame());
  }
  may_forget_peers_ = true;
  request_poll(state_.self);
}

void RankActor::on(const message::PeerConnected& news) {
  state_.peers.on_connected(news);
  if (is_halted_) {
    Peer& peer = state_.peers.connect(news.peer);
    state_.peers.send_closing(peer);
    state_.peers.send_goodbye(peer);
  } else {
    collectives_.on_peer_connected();
  }
}

void RankActor::on(const message::LinkFailed& news) {
  Peer& peer = state_.peers.connect(news.peer);
  if (!peer.service) {
    return detector_.on_link_failed(peer, news.failure);
  }
  const LinkFailure& failure = news.failure;
  service_peers_.disconnect(
      peer, {ErrorCode::peer_lost,
             "was lost: " + (failure.hung_up ? "the connection was closed" : failure.reason)});
}

void RankActor::on_protocol_violation(Peer& peer, const char* violation) {
  if (!peer.service) {
    return detector_.on_protocol_violation(peer, violation);
  }
  state_.log.warning(fmt::format("disconnected a service's {}, because {}",
                                 peer.service->is_client ? "client" : "server", violation));
  service_peers_.disconnect(peer, {ErrorCode::peer_lost, std::string("was lost: ") + violation});
}

void RankActor::on(const message::PeerQuiet& news) {
  Peer& peer = state_.peers.connect(news.peer);
  peer.service ? service_peers_.on_quiet(peer, *peer.service, news.heartbeats)
               : detector_.on_quiet(peer, news.heartbeats);
}

void RankActor::on(const message::EndpointClosed& news) {
  state_.peers.connect(news.peer).is_closed = true;
}

// Departed peers.

void RankActor::on_closing(Peer& peer, ShutdownReason reason) {
  const bool is_self = peer.id == state_.peers.own_id();
  peer.departure = is_self ? own_departure() : Departure::from_shutdown(reason);
  sender_to(peer.id).fail_unmatched();
  collectives_.on_departure(peer.id);
  consensus_.note_departure();
  if (!is_self) {
    lost_ranks_.on_departure(peer);
  }
}

void RankActor::on_goodbye(Peer& peer, ShutdownReason reason) {
  if (!peer.departure) {
    peer.departure = own_departure();  // Without `closing` before it, it answers this rank's.
  } else if (reason != ShutdownReason::normal && peer.departure->code == ErrorCode::peer_left) {
    peer.departure = Departure::from_shutdown(reason);  // It has failed since it began to close.
    lost_ranks_.on_departure(peer);
  }
  peer.has_said_goodbye = true;
  state_.peers.send_goodbye(peer);
  launches_.on_peer_gone(peer.id);
  sender_to(peer.id).fail_all();
  receiver_.on_peer_gone(peer);
  servers_.on_peer_gone(peer.id);
}

void RankActor::on_lost(Peer& peer) {
  launches_.on_peer_gone(peer.id);
  if (const Departure& departure = peer.departure.value(); departure.state != PeerState::left) {
    departure.code == ErrorCode::peer_left ? collectives_.on_departure(peer.id)
                                           : collectives_.on_loss(peer.id);
    consensus_.note_departure();
    lost_ranks_.on_departure(peer);
  }
  sender_to(peer.id).fail_all();
  receiver_.on_peer_gone(peer);
  servers_.on_peer_gone(peer.id);
}

void RankActor::forget_departed_peers() {
  may_forget_peers_ = false;
  if (state_.directory.ids_given() == state_.peers.launched_count()) {
    return;
  }
  collectives_.remove_unused_queues();
  for (const PeerId id : state_.directory.peers_without_group()) {
    if (!state_.peers.find(id)->is_closed) {
      continue;
    }
    senders_.extract(id);
    receiver_.forget(id);
    collectives_.forget(id);
    detector_.forget(id);
    lost_ranks_.forget(id);
    state_.directory.remove(id);
    state_.peers.remove_joined(id);
  }
}

// This rank's shutdown.

bool RankActor::has_pending_sends(PeerId peer) const noexcept {
  const Sender* const sender = senders_.find(peer);
  return sender != nullptr && !sender->is_idle();
}

void RankActor::on(const message::Close& request) {
  if (is_halted_) {
    state_.self.loop().complete(*request.closed);
    return;
  }
  request.closed->next = std::exchange(close_waiters_, request.closed);
  const Error error = shutdown_error();
  ShutdownReason reason = request.reason;
  if (reason == ShutdownReason::process_exit) {
    reason = ShutdownReason::normal;
    state_.requests.stop_completing();
    // Static objects have been destroyed, and a pending send may have borrowed one. So the rank
    // halts.
    state_.peers.for_each_connected([&](const Peer& peer) {
      if (has_pending_sends(peer.id)) {
        throw Error(error);
      }
    });
  }
  refusal_ = error;
  state_.peers.set_shutdown_reason(reason);
  if (reason != ShutdownReason::normal || state_.peers.announces_shutdown_to_all()) {
    state_.peers.connect_all(*state_.world);
  }
  close_services_and_sleeps(error);
  collectives_.fail_all(error);
  receiver_.close(error);
  consensus_.close(error);
  regroups_.close(error);
  lost_ranks_.fail_all(error);
  request_poll(state_.self);
}

// Replies that are being sent are delivered, like other messages.
void RankActor::close_services_and_sleeps(const Error& error) {
  std::vector<Operation*> operations;
  state_.requests.for_each_pending([&](Operation& operation) {
    if (operation.kind == OperationKind::sleep ||
        (is_service_operation(operation) && operation.kind != OperationKind::served_call)) {
      operations.push_back(&operation);
    }
  });
  for (Operation* const operation : operations) {
    if (!operation->is_finished) {
      interrupt(*operation, {.code = error.code(), .what_happened = {}, .fixed_error = error});
    }
  }
}

void RankActor::advance_shutdown() {
  request_poll(state_.self);
  bool are_all_closed = true;
  state_.peers.for_each_connected([&](Peer& peer) {
    state_.peers.send_closing(peer);
    if (!has_pending_sends(peer.id) && receiver_.is_idle(peer.id)) {
      state_.peers.send_goodbye(peer);
    }
    are_all_closed = are_all_closed && peer.is_closed;
  });
  if (are_all_closed) {
    complete_close_waiters();
  }
}

void RankActor::complete_close_waiters() noexcept {
  while (Completion* const closed = close_waiters_) {
    close_waiters_ = std::exchange(closed->next, nullptr);
    state_.self.loop().complete(*closed);
  }
}

// The state may be inconsistent, and there may be no memory. So the futures come first.
void RankActor::on(const message::Halt& halt) {
  const bool was_halted = std::exchange(is_halted_, true);
  const Error error = Error::from(halt.cause);
  refusal_ = refusal_.value_or(error);
  receiver_.halt();
  calls_.halt(error);
  servers_.halt();
  state_.requests.fail_all(error);
  complete_close_waiters();
  collectives_.halt();
  regroups_.close(error);

  const bool is_failure = error.code() != ErrorCode::shutdown;
  state_.peers.set_shutdown_reason(is_failure ? ShutdownReason::runtime_failed
                                              : ShutdownReason::normal);
  state_.peers.for_each_connected([this](Peer& peer) {
    if (peer.shutdown_reason == ShutdownReason::normal && has_pending_sends(peer.id)) {
      peer.shutdown_reason = ShutdownReason::undelivered;
    }
    state_.peers.send_closing(peer);
    state_.peers.send_goodbye(peer);
  });
  state_.recorder.flush_trace();
  flight_record_saver_.save();
  if (is_failure && !was_halted) {
    state_.log.warning("this rank has stopped: " + error.reason());
  }
}

}  // namespace antiphon
