#pragma once

#include "transport/tcp/switchboard.hpp"
#include "transport/transport.hpp"

#include <memory>
#include <vector>

namespace antiphon {

/// Links over TCP, each made when either end first needs it. It serves every rank that has an
/// address in `endpoints`.
std::unique_ptr<Transport> make_tcp_transport(int rank, TcpListener listener,
                                              std::vector<Endpoint> endpoints, Secret secret);

}  // namespace antiphon
