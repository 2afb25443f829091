#include "actors/rank/membership/peer_table.hpp"

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace antiphon {

PeerTable::PeerTable(PeerId own_id, std::vector<TransportInfo> transports,
                     std::vector<std::size_t> transport_of_peer)
    : own_id_(own_id),
      transports_(std::move(transports)),
      transport_of_peer_(std::move(transport_of_peer)),
      endpoints_(transport_of_peer_.size()) {
  for (PeerId id = 0; const std::size_t transport : transport_of_peer_) {
    if (id == own_id_ || !transports_[transport].connects_on_demand) {
      add_launched(id);
    }
    ++id;
  }
}

Peer& PeerTable::add(PeerId id, const TransportInfo& transport) {
  endpoints_.resize(std::max(endpoints_.size(), static_cast<std::size_t>(id) + 1));
  Peer& peer = peers_.add(id);
  peer.id = id;
  peer.transport = transport.address;
  peer.shares_memory = transport.shares_memory;
  peer.shutdown_reason = shutdown_reason_;
  send(peer.transport, message::Connect{{}, id});
  return peer;
}

Peer& PeerTable::add_launched(PeerId id) {
  if (id >= launched_count()) {
    throw std::logic_error("a peer that has been forgotten is still in use");
  }
  Peer& peer = add(id, launch_transport(id));
  ++launched_and_connected_;
  return peer;
}

void PeerTable::connect_all(const Members& members) {
  for (int rank = 0; rank < members.size() && launched_and_connected_ < launched_count(); ++rank) {
    connect(members.peer(rank));
  }
}

void PeerTable::on_connected(const message::PeerConnected& news) {
  endpoints_[static_cast<std::size_t>(news.peer)] = news.endpoint;
  connect(news.peer);
}

void PeerTable::open_ports(const std::shared_ptr<Ports>& ports) const {
  for (const TransportInfo& transport : transports_) {
    if (transport.links_to_joined_peers) {
      send(transport.address, message::OpenPorts{ports});
    }
  }
}

const PeerTable::TransportInfo* PeerTable::transport_for_joined(bool shares_memory) const noexcept {
  const auto found = std::ranges::find_if(transports_, [&](const TransportInfo& each) {
    return each.links_to_joined_peers && each.shares_memory == shares_memory;
  });
  return found != transports_.end() ? &*found : nullptr;
}

void PeerTable::add_joined(PeerId id, const Contact& contact, const TransportInfo& transport) {
  send(transport.address, message::AddPeer{id, std::make_shared<Contact>(contact), nullptr});
  add(id, transport);
}

Peer& PeerTable::add_service(PeerId id, const ServiceConnection& connection) {
  const TransportInfo& transport =
      *std::ranges::find_if(transports_, &TransportInfo::links_to_service_peers);
  send(transport.address, message::AddPeer{id, nullptr, connection.link});
  Peer& peer = add(id, transport);
  peer.service = {connection.is_to_client, connection.peer_limits,
                  connection.own_limits.sender_name};
  peer.has_sent_closing = true;  // Only ranks announce a shutdown.
  return peer;
}

void PeerTable::remove_joined(PeerId id) {
  send(find(id)->transport, message::RemovePeer{id});
  endpoints_[static_cast<std::size_t>(id)] = nullptr;
  peers_.extract(id);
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
