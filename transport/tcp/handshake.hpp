#pragma once

#include "transport/secret.hpp"
#include "transport/tcp/sockets.hpp"

#include <cstdint>

// The handshake that begins every TCP connection, in every version of the protocol:
//
//     server: "antiphon", and a challenge
//     client: a challenge, and the client's proof for both challenges
//     server: the server's proof for both challenges, or zeros
//
// Every message has a fixed size, so nothing from an unauthenticated peer is ever parsed. The
// functions throw `std::system_error` if the connection fails.

namespace antiphon::tcp {

/// What the handshake has shown about the other end.
enum class Handshake : std::uint8_t { trusted, other_secret, other_user, other_program };

/// The `listener` of a service's clients. Their challenges begin with a fixed text, which tells the
/// server to check them against the service's secret.
inline constexpr int service_listener = -3;

/// The two challenges, and the client's proof for them.
struct ClientProof {
  std::string challenges;
  std::string proof;
  bool is_for_service = false;
};

/// The first two steps of the server's end.
Task<ClientProof> read_proof(Socket& socket);
/// The last step. Trusts a client that has the credentials and meant to connect to the peer
/// `listener`.
Task<Handshake> answer_proof(Socket& socket, const ClientProof& client,
                             const Credentials& credentials, int listener);
Task<Handshake> client_handshake(Socket& socket, const Credentials& credentials, int listener);

}  // namespace antiphon::tcp
