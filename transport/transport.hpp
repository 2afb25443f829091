#pragma once

#include "runtime/loop/clock.hpp"
#include "transport/contact.hpp"
#include "transport/link.hpp"
#include "transport/peer_id.hpp"

#include <memory>
#include <optional>
#include <string_view>

namespace antiphon {

class Poller;
struct Ports;
class ServiceLink;

/// One way of moving bytes (shared memory, TCP or MPI), with a link to each peer that it serves.
class Transport {
 public:
  virtual ~Transport() = default;

  /// The result is a string literal.
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;
  [[nodiscard]] virtual bool serves(PeerId peer) const noexcept = 0;
  /// Whether the links have a `peer_heap`.
  [[nodiscard]] virtual bool shares_memory() const noexcept { return false; }

  /// Whether a link is connected only when one of its ends first asks for it. If false, all links
  /// exist from the start.
  [[nodiscard]] virtual bool connects_on_demand() const noexcept { return false; }
  /// The link to a peer that this transport serves. The link never moves, and can be used at once,
  /// but may have no room until it has connected.
  [[nodiscard]] virtual Link& link_to(PeerId peer) = 0;
  /// A peer that has connected to this rank, or whose parked link needs polling again.
  [[nodiscard]] virtual std::optional<PeerId> next_incoming_peer() { return std::nullopt; }

  /// Whether nothing can arrive unless this rank sends, so that the transport need not be polled.
  [[nodiscard]] virtual bool is_passive() const noexcept { return false; }

  /// Whether the transport can link to joined peers. The next three calls are only for such a one.
  [[nodiscard]] virtual bool links_to_joined_peers() const noexcept { return false; }
  /// Takes its listening socket from `ports`, if there is one. It is called at most once.
  virtual void open(Ports& /*ports*/) {}
  /// Makes the transport serve `peer`. A connection from that peer waits until this call.
  virtual void add_peer(PeerId /*peer*/, const Contact& /*contact*/) {}
  /// Closes the link to such a peer, and destroys it.
  virtual void remove_peer(PeerId /*peer*/) noexcept {}

  /// Whether the transport links to a service's clients and servers. The next two calls and
  /// `remove_peer` are only for a transport that does.
  [[nodiscard]] virtual bool links_to_service_peers() const noexcept { return false; }
  virtual void add_service_peer(PeerId /*peer*/, const std::shared_ptr<ServiceLink>& /*link*/) {}
  /// A *parked* link is not polled. If anything happens on it after this call, `next_incoming_peer`
  /// returns its peer.
  virtual void set_parked(PeerId /*peer*/, bool /*is_parked*/) {}

  /// Registers the descriptors by which peers wake this rank.
  virtual void watch(Poller& /*poller*/) {}
  /// Moves bytes, on transports that need polling.
  virtual void progress() {}
  /// Asks peers to wake this rank when they send to it. Returns the longest time that the rank may
  /// sleep without being woken.
  virtual Duration prepare_to_sleep() noexcept { return Duration::max(); }
  /// Undoes `prepare_to_sleep`. The caller need not hold the loop.
  virtual void wake_up() noexcept {}

  /// Refuses new connections, so that no peer waits for a rank that has stopped reading.
  virtual void stop_accepting() noexcept {}
  /// The last call on the transport. `orderly` means that every peer has promised to send no more.
  virtual void close(bool /*orderly*/) noexcept {}
};

}  // namespace antiphon
