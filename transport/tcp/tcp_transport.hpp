#pragma once

#include "transport/tcp/frame_reader.hpp"
#include "transport/tcp/switchboard.hpp"
#include "transport/transport.hpp"

#include <memory>

namespace antiphon {

/// Links over TCP, each made when either end first needs it. It serves every rank that has an
/// address in the directory, and carries bodies of up to `max_tcp_body_bytes`.
std::unique_ptr<Transport> make_tcp_transport(TcpListener listener, Directory directory, Log log);

}  // namespace antiphon
