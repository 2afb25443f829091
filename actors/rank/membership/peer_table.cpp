#include "actors/rank/membership/peer_table.hpp"

#include <memory>

namespace antiphon {

PeerTable::PeerTable(PeerId own_id, std::vector<TransportInfo> transports,
                     std::vector<std::size_t> transport_of_peer)
    : own_id_(own_id),
      transports_(std::move(transports)),
      transport_of_peer_(std::move(transport_of_peer)),
      endpoints_(transport_of_peer_.size()) {
  for (PeerId id = 0; const std::size_t transport : transport_of_peer_) {
    if (id == own_id_ || !transports_[transport].connects_on_demand) {
      add(id);
    }
    ++id;
  }
}

Peer& PeerTable::add(PeerId id) {
  Peer& peer = peers_.add(id);
  peer.id = id;
  peer.transport = transports_[transport_of_peer_[static_cast<std::size_t>(id)]].address;
  peer.shutdown_reason = shutdown_reason_;
  send(peer.transport, message::Connect{{}, id});
  return peer;
}

void PeerTable::connect_all(const Members& members) {
  for (int rank = 0; rank < members.size() && !is_connected_to_all(); ++rank) {
    connect(members.peer(rank));
  }
}

void PeerTable::on_connected(const message::PeerConnected& news) {
  const auto index = static_cast<std::size_t>(news.peer);
  if (index >= endpoints_.size()) {
    endpoints_.resize(index + 1);
    transport_of_peer_.resize(index + 1, news.transport);
  }
  endpoints_[index] = news.endpoint;
  transport_of_peer_[index] = news.transport;
  connect(news.peer);
}

message::SendFrame PeerTable::frame_with_copy(PeerId to, const AnyHeader& header, Bytes body) {
  message::SendFrame frame;
  frame.peer = to;
  frame.header = header;
  if (!body.empty()) {
    auto copy = std::make_shared<std::vector<std::byte>>(body.begin(), body.end());
    frame.body = *copy;
    frame.body_owner = std::move(copy);
  }
  return frame;
}

void PeerTable::set_shutdown_reason(ShutdownReason reason) noexcept {
  const auto keep_first_failure = [reason](ShutdownReason& present) {
    present = present == ShutdownReason::normal ? reason : present;
  };
  keep_first_failure(shutdown_reason_);
  for_each_connected([&](Peer& peer) { keep_first_failure(peer.shutdown_reason); });
}

void PeerTable::send_closing(Peer& to) {
  if (!to.has_sent_goodbye && !std::exchange(to.has_sent_closing, true)) {
    send_control(to.id, FrameKind::closing, 0, static_cast<std::uint64_t>(to.shutdown_reason));
  }
}

void PeerTable::send_goodbye(Peer& to) {
  if (!std::exchange(to.has_sent_goodbye, true)) {
    const ControlHeader header{.kind = FrameKind::goodbye,
                               .value = static_cast<std::uint64_t>(to.shutdown_reason)};
    send_frame(to.id, [&] {
      message::SendFrame frame = frame_with_copy(to.id, AnyHeader(header), {});
      frame.is_last = true;
      return frame;
    });
  }
}

}  // namespace antiphon
