#pragma once

#include "actors/api/launch/launch_table.hpp"
#include "transport/tcp/tcp_transport.hpp"

namespace antiphon {

struct TcpLinks {
  std::unique_ptr<Transport> transport;  ///< Null if this rank has no TCP peers.
  TcpPeers peers;
};

/// The address on which this rank listens for its TCP peers.
[[nodiscard]] std::string choose_listen_address(const LaunchTable& table, PeerId self);

/// Opens this rank's listener, exchanges addresses with `peers`, and decides which links to
/// encrypt. Every rank must call it, also with no peers.
TcpLinks connect_tcp(Rendezvous& rendezvous, const LaunchTable& table,
                     const std::vector<PeerId>& peers, const Log& log);

}  // namespace antiphon
