#pragma once

#include "transport/secret.hpp"
#include "transport/tcp/sockets.hpp"

#include <cstdint>

// How every TCP connection begins, in every version of the protocol:
//
//     listener: "antiphon", a challenge
//     caller:   a challenge, and its proof of both
//     listener: its proof of both, or zeros
//
// Each has a fixed size, so nothing that a stranger sends is ever parsed. A failure of the
// connection throws `std::system_error`.

namespace antiphon::tcp {

/// What one end makes of the other.
enum class Greeting : std::uint8_t { trusted, other_secret, other_user, other_program };

/// The listener's part. It trusts a caller that has the credentials, and meant to call `listener`.
asio::awaitable<Greeting> challenge(Socket& socket, const Credentials& credentials, int listener);
asio::awaitable<Greeting> respond(Socket& socket, const Credentials& credentials, int listener);

}  // namespace antiphon::tcp
