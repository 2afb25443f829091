#pragma once

#include "runtime/system/posix.hpp"
#include "transport/link.hpp"

#include <memory>

namespace antiphon {

class ByteStream;

/// A connected link between a service's client and its server, with the socket whose events drive
/// that link.
class ServiceLink {
 public:
  virtual ~ServiceLink() = default;

  [[nodiscard]] virtual Link& link() noexcept = 0;
  [[nodiscard]] virtual int socket() const noexcept = 0;
  /// Takes the socket's edge-triggered `epoll` events.
  virtual void on_events(unsigned events) = 0;
  /// Asks the peer to cause an event on the socket when it sends a frame or makes room. TCP always
  /// does so.
  virtual void request_wakeups(bool /*is_wanted*/) noexcept {}
};

[[nodiscard]] std::shared_ptr<ServiceLink> make_tcp_service_link(
    std::unique_ptr<ByteStream> stream);

/// A memory file for one direction of a shared-memory link. Throws `Error`.
[[nodiscard]] Descriptor make_service_inbox();
/// Both inboxes are from `make_service_inbox`. Neither end can read the other's heap. Throws
/// `Error`.
[[nodiscard]] std::shared_ptr<ServiceLink> make_shm_service_link(Descriptor socket,
                                                                 const Descriptor& own_inbox,
                                                                 const Descriptor& peer_inbox);

}  // namespace antiphon
