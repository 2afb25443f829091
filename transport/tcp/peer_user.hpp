#pragma once

#include "transport/tcp/sockets.hpp"

namespace antiphon::tcp {

/// Whether the other end of a connection is a socket of this host that a process of this user has
/// open. The kernel answers, so the peer cannot lie. A listener's end counts only once it has been
/// accepted. Throws `std::system_error` if the kernel's table of sockets cannot be read.
[[nodiscard]] bool peer_is_same_user(const Socket& socket);

}  // namespace antiphon::tcp
