#pragma once

#include "transport/tcp/sockets.hpp"

namespace antiphon::tcp {

/// Whether the other end of the connection is on this host, in a process of this user. The answer
/// comes from the kernel, so the peer cannot lie. A server's end counts only after the server has
/// accepted it. Throws `std::system_error` if the kernel's socket table cannot be read.
[[nodiscard]] bool peer_is_same_user(const Socket& socket);

}  // namespace antiphon::tcp
