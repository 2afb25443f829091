#include "actors/rank/rpc/service_peers.hpp"

#include "actors/protocol/rpc.hpp"
#include "actors/rank/membership/heartbeat_timer.hpp"
#include "runtime/system/text.hpp"

namespace antiphon {
namespace {

/// How long a client has to hang up after the goodbye. Closing a TCP connection earlier could reset
/// it, and the client would lose the last replies.
constexpr std::chrono::seconds hang_up_grace{1};

}  // namespace

Peer& ServicePeers::add(const ServiceConnection& connection) {
  return state_.peers.add_service(state_.directory.add_service_peer(), connection);
}

void ServicePeers::check(const ServicePeer& sender, const Frame& frame) {
  bool is_allowed = false;
  using enum FrameKind;
  switch (header_of<FrameKind>(frame)) {
    case eager:
    case ready_to_send:
    case offer: {
      const auto header = header_of<EnvelopeHeader>(frame);
      is_allowed =
          std::pair(header.context, header.base_context) ==
          (sender.is_client ? std::pair(request_context(service_context), service_context)
                            : std::pair(reply_context(service_context), reply_base_context));
      break;
    }
    case clear_to_send: is_allowed = frame.body.empty(); break;  // A body would ask for CUDA IPC.
    case withdraw:
    case out_of_credit:
    case rewind:
    case received:
    case reject:
    case decline:
    case credit:
    case want:
    case want_any:
    case goodbye:
    case heartbeat:
    case call_cancelled:
    case call_ended: is_allowed = true; break;
    default: break;
  }
  expect(is_allowed, "it sent a frame that is not part of a call");
}

// The peer may send heartbeats less often than this rank does. It may always miss three of them.
void ServicePeers::on_quiet(Peer& peer, const ServicePeer& service, int heartbeats) {
  constexpr int per_timeout = HeartbeatTimer::heartbeats_per_timeout;
  const Duration own = state_.settings.heartbeat_timeout.length();
  const Duration limit = std::max(own, service.limits.heartbeat_timeout / per_timeout * 3);
  if (heartbeats > limit / (own / per_timeout)) {
    disconnect(peer, {ErrorCode::peer_lost, "has been silent for " + seconds_text(limit)});
  }
}

void ServicePeers::say_goodbye(Peer& client) {
  if (!client.is_disconnected) {
    state_.peers.send_goodbye(client);
    const TimePoint deadline = state_.now() + hang_up_grace;
    hang_up_deadlines_.try_emplace(client.id, deadline);
    state_.set_alarm(deadline);
  }
}

void ServicePeers::on_alarm() {
  for (auto next = hang_up_deadlines_.begin(); next != hang_up_deadlines_.end();) {
    const auto [id, deadline] = *next++;
    if (deadline <= state_.now()) {
      disconnect(state_.peers.connect(id), {ErrorCode::peer_left, "has not disconnected"});
    } else {
      state_.set_alarm(deadline);
    }
  }
}

void ServicePeers::disconnect(Peer& peer, Departure departure) {
  if (peer.is_disconnected) {
    return;
  }
  send(peer.transport, message::Disconnect{peer.id, nullptr});
  peer.is_disconnected = peer.has_sent_goodbye = peer.is_closed = true;
  peer.departure = std::move(departure);
  hang_up_deadlines_.erase(peer.id);
  disconnected_.push_back(peer.id);
  request_poll(state_.self);
}

void ServicePeers::on_poll(const std::function<void(Peer&)>& end_operations,
                           const std::function<void(PeerId)>& forget) {
  for (const PeerId id : ended_) {
    forget(id);
    state_.peers.remove_joined(id);
    state_.directory.remove_service_peer(id);
  }
  ended_ = std::exchange(disconnected_, {});
  for (const PeerId id : ended_) {
    end_operations(state_.peers.connect(id));
    request_poll(state_.self);
  }
  state_.self.loop().note_progress();
}

}  // namespace antiphon
