#include "transport/tcp/handshake.hpp"

#include "transport/tcp/peer_user.hpp"

#include <netinet/tcp.h>

namespace antiphon::tcp {
namespace {

constexpr std::string_view banner = "antiphon";

bool is_refused_user(const Socket& socket, const Credentials& credentials) {
  return credentials.same_user_only && !peer_is_same_user(socket);
}

}  // namespace

asio::awaitable<Greeting> challenge(Socket& socket, const Credentials& credentials, int listener) {
  const Secret& secret = credentials.secret;
  const std::string own = random_token();
  co_await write_all(socket, std::string(banner) + own);
  const std::string answer = co_await read_exactly(socket, 2 * token_bytes);
  const std::string challenges = own + answer.substr(0, token_bytes) + std::to_string(listener);
  Greeting greeting = Greeting::other_secret;
  if (secret.verifies("caller" + challenges, answer.substr(token_bytes))) {
    greeting = is_refused_user(socket, credentials) ? Greeting::other_user : Greeting::trusted;
  }
  std::string verdict = greeting == Greeting::trusted ? secret.prove("listener" + challenges)
                                                      : std::string(token_bytes, '\0');
  co_await write_all(socket, std::move(verdict));
  co_return greeting;
}

asio::awaitable<Greeting> respond(Socket& socket, const Credentials& credentials, int listener) {
  const Secret& secret = credentials.secret;
  // A listener that closes while a connection is being made may drop it without a word, and only
  // sending something shows that.
  const int idle_seconds = 1;
  setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  socket.set_option(Socket::keep_alive(true));
  const std::string opening = co_await read_exactly(socket, banner.size());
  socket.set_option(Socket::keep_alive(false));
  if (opening != banner) {
    co_return Greeting::other_program;
  }
  // Now the listener has accepted, and keeps its end open until it has the answer.
  const bool is_other_user = is_refused_user(socket, credentials);
  const std::string theirs = co_await read_exactly(socket, token_bytes);
  const std::string own = random_token();
  const std::string challenges = theirs + own + std::to_string(listener);
  co_await write_all(socket, own + secret.prove("caller" + challenges));
  const std::string proof = co_await read_exactly(socket, token_bytes);
  if (is_other_user) {
    co_return Greeting::other_user;
  }
  co_return secret.verifies("listener" + challenges, proof) ? Greeting::trusted
                                                            : Greeting::other_secret;
}

}  // namespace antiphon::tcp
