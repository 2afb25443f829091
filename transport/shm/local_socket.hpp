#pragma once

#include "runtime/system/posix.hpp"
#include "transport/peer_id.hpp"
#include "transport/secret.hpp"

#include <cstdint>
#include <optional>
#include <string>

namespace antiphon {

/// The descriptors that a peer has passed to this rank, and the connection that carried them.
struct PeerMemory {
  Descriptor socket;
  PeerId rank = 0;
  Descriptor inbox;
  Descriptor heap;
};

/// Receives descriptors from processes of the same user that prove the job's secret. It listens on
/// a Unix socket in the abstract namespace, which leaves no file. The socket's random name serves
/// as the challenge. No method blocks.
class LocalListener {
 public:
  LocalListener();

  [[nodiscard]] const std::string& address() const noexcept { return address_; }

  /// The next waiting message, if any. Connections that fail the checks are dropped.
  [[nodiscard]] std::optional<PeerMemory> accept(const Secret& secret) const;

 private:
  std::string address_;
  Descriptor socket_;
};

/// Connects to a `LocalListener`, and passes it this rank's inbox and heap. Returns the connection.
Descriptor send_memory(const std::string& address, const Secret& secret, PeerId rank,
                       const Descriptor& inbox, const Descriptor& heap);

}  // namespace antiphon
