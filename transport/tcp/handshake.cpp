#include "transport/tcp/handshake.hpp"

#include "transport/tcp/peer_user.hpp"

#include <netinet/tcp.h>

namespace antiphon::tcp {
namespace {

constexpr std::string_view banner = "antiphon";
constexpr std::string_view service_marker = "service:";

bool is_wrong_user(const Socket& socket, const Credentials& credentials) {
  return credentials.same_user_only && !peer_is_same_user(socket);
}

}  // namespace

Task<ClientProof> read_proof(Socket& socket) {
  const std::string own = random_token();
  co_await write_all(socket, std::string(banner) + own);
  const std::string answer = co_await read_exactly(socket, 2 * token_bytes);
  ClientProof client{own + answer.substr(0, token_bytes), answer.substr(token_bytes),
                     answer.starts_with(service_marker)};
  co_return client;
}

Task<Handshake> answer_proof(Socket& socket, const ClientProof& client,
                             const Credentials& credentials, int listener) {
  const Secret& secret = credentials.secret;
  const std::string challenges = client.challenges + std::to_string(listener);
  Handshake outcome = Handshake::other_secret;
  if (secret.verifies("caller" + challenges, client.proof)) {
    outcome = is_wrong_user(socket, credentials) ? Handshake::other_user : Handshake::trusted;
  }
  std::string reply = outcome == Handshake::trusted ? secret.prove("listener" + challenges)
                                                    : std::string(token_bytes, '\0');
  co_await write_all(socket, std::move(reply));
  co_return outcome;
}

Task<Handshake> client_handshake(Socket& socket, const Credentials& credentials, int listener) {
  const Secret& secret = credentials.secret;
  // A listener that closes during the TCP handshake may drop the connection silently. Only a
  // keep-alive probe reveals that.
  const int idle_seconds = 1;
  setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  socket.set_option(Socket::keep_alive(true));
  const std::string opening = co_await read_exactly(socket, banner.size());
  socket.set_option(Socket::keep_alive(false));
  if (opening != banner) {
    co_return Handshake::other_program;
  }
  // The user can be checked now: the server has accepted, and keeps its end open until the answer.
  const bool is_other_user = is_wrong_user(socket, credentials);
  const std::string theirs = co_await read_exactly(socket, token_bytes);
  std::string own = random_token();
  if (listener == service_listener) {
    own.replace(0, service_marker.size(), service_marker);
  }
  const std::string challenges = theirs + own + std::to_string(listener);
  co_await write_all(socket, own + secret.prove("caller" + challenges));
  const std::string proof = co_await read_exactly(socket, token_bytes);
  if (is_other_user) {
    co_return Handshake::other_user;
  }
  co_return secret.verifies("listener" + challenges, proof) ? Handshake::trusted
                                                            : Handshake::other_secret;
}

}  // namespace antiphon::tcp
