#pragma once

#include "transport/tcp/connection_manager.hpp"
#include "transport/tcp/frame_reader.hpp"
#include "transport/transport.hpp"

#include <map>
#include <memory>

namespace antiphon {

struct TcpPeer {
  SocketAddress endpoint;
  bool is_encrypted = false;  ///< Both ends of a link must agree.
};

using TcpPeers = std::map<PeerId, TcpPeer>;

/// Links to `peers` over TCP. Each link connects when either end first needs it, and carries bodies
/// of up to `max_tcp_body_bytes`.
std::unique_ptr<Transport> make_tcp_transport(TcpListener listener, TcpConfig config,
                                              const TcpPeers& peers);

/// Links to joined peers in the same way. `config.self` is not used.
std::unique_ptr<Transport> make_joined_tcp_transport(TcpConfig config, TlsMode tls);

}  // namespace antiphon
