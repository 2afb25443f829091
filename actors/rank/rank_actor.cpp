#include "actors/rank/rank_actor.hpp"

#include <cstdint>
#include <functional>
#include <iterator>
#include <utility>

namespace antiphon {

RankActor::RankActor(RankActorConfig config)
    : state_(std::move(config)),
      launches_(state_),
      receiver_(state_, launches_, sender_to(state_.peers.own_id())),
      collectives_(state_, launches_),
      probes_(state_),
      flight_record_saver_(state_),
      detector_(state_, std::bind_front(&RankActor::on_lost, this)),
      lost_ranks_(state_),
      regroups_(state_, detector_, std::bind_front(&RankActor::on_new_group, this)),
      consensus_(state_, detector_, regroups_),
      messaging_(state_, receiver_, std::bind_front(&RankActor::sender_to, this)),
      service_peers_(state_),
      calls_(state_, messaging_, service_peers_),
      servers_(state_, messaging_, service_peers_) {}

[[gnu::hot, gnu::flatten]] void RankActor::on(const message::Post& request) {
  Operation& operation = *request.operation;
  if (!operation.is_finished) {
    state_.requests.add(operation);
    request_poll(state_.self);  // `Poll` will start its timer, if it is still pending then.
  }
  if (auto* const collective = as<CollectiveOperation>(operation)) {
    start_collective(*collective);
  } else if (refuses(operation)) {
    return;
  } else if (auto* const send = as<SendOperation>(operation)) {
    sender_to(send->to).post(*send);
  } else if (auto* const receive = as<ReceiveOperation>(operation)) {
    receiver_.post(*receive);
  } else if (is_service_operation(operation)) {
    post_service_operation(operation);
  } else if (operation.kind != OperationKind::sleep) {  // A sleep needs only its deadline.
    post_membership_call(operation);
  }
}

void RankActor::start_collective(CollectiveOperation& collective) {
  auto shared = share(collective);
  if (collective.is_finished) {
    collective.completion.state.reset();  // The API has refused it, and has failed its future.
  }
  if (!refuses(collective)) {
    detector_.connect_neighbours();
    collectives_.queue(collective.context).post(std::move(shared));
  }
}

bool RankActor::refuses(Operation& operation) {
  const FailedContexts& aborted = state_.aborted;
  if (refusal_) {
    state_.requests.fail(operation, *refusal_);
    return true;
  }
  const Context context =
      aborted.contains(operation.context) ? operation.context : operation.base_context;
  if (aborted.contains(context) && !is_exempt_from_abort(operation)) {
    state_.requests.fail(operation, aborted.find(context).value());
    return true;
  }
  return false;
}

[[gnu::hot, gnu::flatten]] void RankActor::on(const message::FrameArrived& arrival) {
  Peer& peer = state_.peers.connect(arrival.peer);
  state_.peers.note_arrival(peer);
  if (peer.is_stalled) [[unlikely]] {
    receiver_.on_resumed(peer);
  }
  try {
    if (peer.is_disconnected) {
      detector_.on_late_frame(peer, *arrival.frame);
    } else if (!peer.service || admit_service_frame(peer, *peer.service, *arrival.frame)) {
      dispatch(peer, *arrival.frame);
    }
  } catch (const ProtocolViolation& violation) {
    on_protocol_violation(peer, violation.what());
  }
  send(peer.transport, message::ReleaseFrame{peer.id, arrival.number, peer.has_said_goodbye});
}

void RankActor::dispatch(Peer& peer, const Frame& frame) {
  const auto control = [&] { return header_of<ControlHeader>(frame); };
  using enum FrameKind;
  switch (header_of<FrameKind>(frame)) {
    case signature:
      return collectives_.queue(header_of<SignatureHeader>(frame).context)
          .on_signature(peer.id, frame);
    case collective_failed:
    case member_exited:
    case abort: return on_context_failure(peer.id, frame);

    case eager:
    case ready_to_send:
    case offer: return receiver_.on_envelope(peer.id, frame);
    case withdraw:
      return receiver_.on_withdraw(peer.id, static_cast<std::uint32_t>(control().subject));
    case out_of_credit: return receiver_.on_out_of_credit(peer.id, control().value);

    case clear_to_send:
    case clear_to_launch:
    case rewind:
    case received:
    case reject:
    case decline:
    case credit:
    case want:
    case want_any: return sender_to(peer.id).on_control(control(), frame.body);

    case closing: return on_closing(peer, static_cast<ShutdownReason>(control().value));
    case goodbye: return on_goodbye(peer, static_cast<ShutdownReason>(control().value));
    case heartbeat: return;
    case connect_neighbours: return refusal_ ? void() : detector_.connect_neighbours();
    case peer_down: return detector_.on_peer_down(peer, frame);

    case status_request: return on_status_request(peer.id, frame);
    case status_reply: return probes_.on_reply(peer.id, frame);

    case vote:
    case prepare:
    case promise:
    case propose:
    case accepted:
    case decided:
    case no_quorum: return consensus_.on_frame(peer.id, frame);

    case nccl_proposal:
    case nccl_withdraw:
    case nccl_query_called:
    case nccl_not_called_yet:
    case nccl_id:
    case nccl_done:
    case nccl_abort: return launches_.on_frame(peer.id, frame);

    case call_cancelled: return servers_.on_call_cancelled(peer.id, control());
    case call_ended: return calls_.on_call_ended(peer.id, frame);
    case chunk: break;
  }
  throw ProtocolViolation("it sent a frame of an unknown kind");
}

void RankActor::on(const message::ChunkArrived& arrival) {
  CollectiveQueue* const queue = collectives_.find(arrival.context);
  if (queue == nullptr || state_.peers.connect(arrival.peer).service || !queue->on_chunk(arrival)) {
    // Its collective has failed, or a worker has taken the chunk meanwhile.
    send(state_.peers.connect(arrival.peer).transport,
         message::ReleaseFrame{arrival.peer, arrival.number});
  }
}

[[gnu::hot, gnu::flatten]] void RankActor::on(const message::CollectiveAdvanced& reply) {
  collectives_.queue(reply.context).on_advanced(reply);
}

void RankActor::on(const message::CustomReduced& reply) {
  if (CollectiveQueue* const queue = collectives_.find(reply.collective->context)) {
    queue->on_custom_reduced(reply);
  }
}

void RankActor::on(const message::Poll& poll) {
  if (is_halted_) {
    return;
  }
  if (may_forget_peers_) [[unlikely]] {
    forget_departed_peers();  // First, while no message is pending that could name such a peer.
  }
  if (service_peers_.has_departures()) [[unlikely]] {
    handle_service_departures();
  }
  receiver_.on_poll();
  if (state_.requests.has_ended_children()) {
    handle_ended_children();
  }
  state_.requests.start_timers();
  collectives_.on_poll(poll);
  launches_.on_poll();
  consensus_.on_poll();
  if (refusal_) {
    advance_shutdown();
  }
}

void RankActor::on(const message::GroupDropped& news) {
  receiver_.on_group_dropped(news.context);
  launches_.communicators().on_group_dropped(news.context);
  collectives_.on_group_dropped(news.context);
  consensus_.on_group_dropped(news.context);
}

void RankActor::on(const message::ReadDiagnostics& request) {
  Diagnostics& result = *request.result;
  result.counters = state_.counters;
  if (result.wants_records) {
    for (const CallRecord& record : state_.recorder.ended_records()) {
      result.records.push_back(record.to_public({}));
    }
    std::ranges::move(state_.requests.pending_records(), std::back_inserter(result.records));
  }
  state_.peers.for_each_connected([&](const Peer& peer) {
    if (peer.id >= state_.peers.launched_count()) {
      return;  // MPI's cleanup uses this result, and concerns only the launched peers.
    }
    const auto& departure = peer.departure;
    result.all_said_goodbye = result.all_said_goodbye && peer.has_said_goodbye;
    result.has_lost_a_peer =
        result.has_lost_a_peer ||
        (departure && departure->state != PeerState::left &&
         departure->state != PeerState::failed && departure->code != ErrorCode::peer_left);
  });
  for (const auto& transport : state_.peers.transports()) {
    send(transport.address, message::ReadDiagnostics(request));
  }
}

}  // namespace antiphon
