#pragma once

#include "actors/messages.hpp"
#include "actors/rank/membership/departure.hpp"

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon {

/// What is particular to a service's client or server.
struct ServicePeer {
  bool is_client = false;
  ServiceLimits limits;  ///< The peer's.
  PeerName name{};       ///< What the peer calls itself in `speculative_stream`.
};

/// What the rank actor knows of a peer that it is connected to, or is connecting to.
struct Peer {
  /// Whether nothing more is accepted from it.
  [[nodiscard]] bool has_stopped_sending() const noexcept {
    return has_said_goodbye || is_disconnected;
  }

  PeerId id = 0;
  TransportAddress transport;
  bool shares_memory = false;
  std::optional<ServicePeer> service;  ///< Empty for a rank.
  std::optional<Departure> departure;  ///< Set once it will post nothing more.
  std::uint64_t frames_heard = 0;      ///< Other than chunks.
  int quiet_heartbeats = 0;
  /// A large message of its has stalled, and it has sent nothing since. Receives that accept
  /// several senders skip its messages meanwhile.
  bool is_stalled = false;

  ShutdownReason shutdown_reason = ShutdownReason::normal;  ///< What this rank will tell it.
  bool has_sent_closing = false;
  bool has_sent_goodbye = false;
  bool has_said_goodbye = false;
  bool is_disconnected = false;
  bool is_closed = false;  ///< This process could exit without the peer missing a frame.
};

/// The rank's peers, by id, and the way to send them frames. The launched peers are
/// connected on demand. A joined peer is connected from the moment it is added.
///
/// Nothing is heard of a peer, not even that it has gone, until one of the two has connected.
class PeerTable {
 public:
  struct TransportInfo {
    TransportAddress address;
    std::string_view name;
    bool shares_memory = false;
    bool connects_on_demand = false;
    bool links_to_joined_peers = false;
    bool links_to_service_peers = false;
  };

  /// `transport_of_peer` has an index into `transports` for each launched peer.
  PeerTable(PeerId own_id, std::vector<TransportInfo> transports,
            std::vector<std::size_t> transport_of_peer);

  [[nodiscard]] PeerId own_id() const noexcept { return own_id_; }
  [[nodiscard]] int launched_count() const noexcept {
    return static_cast<int>(transport_of_peer_.size());
  }
  [[nodiscard]] const std::vector<TransportInfo>& transports() const noexcept {
    return transports_;
  }
  [[nodiscard]] bool shares_memory_with(PeerId id) const noexcept {
    return id < launched_count() ? launch_transport(id).shares_memory : find(id)->shares_memory;
  }

  /// Null unless the peer is connected, or connecting.
  [[nodiscard]] Peer* find(PeerId id) const noexcept { return peers_.find(id); }
  /// Starts to connect if that has not been done.
  Peer& connect(PeerId id) {
    Peer* const found = find(id);
    return found != nullptr ? *found : add_launched(id);
  }
  void connect_all(const Members& members);
  void on_connected(const message::PeerConnected& news);

  /// Lets the transports accept links from joined peers.
  void open_ports(const std::shared_ptr<Ports>& ports) const;
  /// The transport for joined peers that does or does not share memory. Null if there is none.
  [[nodiscard]] const TransportInfo* transport_for_joined(bool shares_memory) const noexcept;
  void add_joined(PeerId id, const Contact& contact, const TransportInfo& transport);
  Peer& add_service(PeerId id, const ServiceConnection& connection);
  /// Forgets a joined peer or a service peer that has gone, and frees its link.
  void remove_joined(PeerId id);

  /// `visit` may connect more.
  template <class Visit>
  void for_each_connected(Visit visit) const {
    peers_.for_each(visit);
  }

  /// Null unless the peer is known to have gone.
  [[nodiscard]] const Departure* departure_of(PeerId id) const noexcept {
    const Peer* const found = find(id);
    return found != nullptr && found->departure ? &*found->departure : nullptr;
  }
  /// The failure of an operation of `members` that needed `id`, which has gone.
  [[nodiscard]] Error departure_error(const Members& members, PeerId id) {
    return connect(id).departure.value().error_in(members, id);
  }

  /// For lending to workers.
  [[nodiscard]] const EndpointTable& endpoints() const noexcept { return endpoints_; }
  [[nodiscard]] bool has_endpoint(PeerId id) const noexcept {
    return endpoints_[static_cast<std::size_t>(id)] != nullptr;
  }

  // Sending frames.

  /// Sends the `SendFrame` that `make` returns.
  template <std::invocable Make>
  void send_frame(PeerId to, Make make) {
    own_frames_in_flight_ += to == own_id_ ? 1 : 0;
    send(connect(to).transport, std::move(make));
  }
  /// Copies `body`.
  template <class Header>
    requires(!std::invocable<Header>)
  void send_frame(PeerId to, const Header& header, Bytes body = {}) {
    send_frame(to, [&] { return frame_with_copy(to, AnyHeader(header), body); });
  }
  void send_control(PeerId to, FrameKind kind, std::uint64_t subject = 0, std::uint64_t value = 0,
                    Bytes body = {}) {
    send_frame(to, ControlHeader{.kind = kind, .subject = subject, .value = value}, body);
  }
  [[nodiscard]] static message::SendFrame frame_with_copy(PeerId to, const AnyHeader& header,
                                                          Bytes body);

  void note_arrival(Peer& from) noexcept {
    ++from.frames_heard;
    own_frames_in_flight_ -= from.id == own_id_ ? 1 : 0;
  }
  /// Whether this rank has sent itself a frame that has not arrived.
  [[nodiscard]] bool has_own_frames_in_flight() const noexcept { return own_frames_in_flight_ > 0; }

  // Shutting down.

  /// Sets the reason for all peers, also those that connect later. The first failure counts.
  void set_shutdown_reason(ShutdownReason reason) noexcept;
  // Each of these sends its frame only once.
  void send_closing(Peer& to);
  void send_goodbye(Peer& to);

  /// Whether a rank that shuts down first connects to every peer to say so. A closed port then
  /// means a death. In a large job that would take too many descriptors, so it is left out once a
  /// collective of all ranks has connected each to its neighbours, which would report a death.
  [[nodiscard]] bool announces_shutdown_to_all() const noexcept {
    constexpr int max_small_job = 128;
    return launched_count() <= max_small_job || !has_completed_world_collective_;
  }
  void note_completed_collective(const Members& members) noexcept {
    has_completed_world_collective_ |=
        members.size() == launched_count() && members.joined_peers().empty();
  }

 private:
  [[nodiscard]] const TransportInfo& launch_transport(PeerId id) const noexcept {
    return transports_[transport_of_peer_[static_cast<std::size_t>(id)]];
  }
  Peer& add_launched(PeerId id);
  Peer& add(PeerId id, const TransportInfo& transport);

  PeerId own_id_;
  std::vector<TransportInfo> transports_;
  std::vector<std::size_t> transport_of_peer_;
  EndpointTable endpoints_;
  PeerMap<Peer> peers_;
  int launched_and_connected_ = 0;
  std::int64_t own_frames_in_flight_ = 0;
  ShutdownReason shutdown_reason_ = ShutdownReason::normal;
  bool has_completed_world_collective_ = false;
};

}  // namespace antiphon
