#pragma once

#include "transport/tcp/handshake.hpp"

#include <list>
#include <memory>

namespace antiphon::tcp {

/// Where a listener's callers wait until they have proved the secret. It has only so many places,
/// and a newcomer takes that of the oldest: so strangers who keep silent can neither use up the
/// descriptors nor keep a rank out, which needs one round trip and calls again if it is dropped.
///
/// Copies share the places. For one thread.
class Lobby {
 public:
  Lobby();

  /// Throws once the acceptor has been closed or shut down, and for want of descriptors.
  asio::awaitable<Socket> accept_next(Acceptor& acceptor);
  /// `tcp::challenge`, while holding a place.
  asio::awaitable<Greeting> challenge(Socket& socket, const Credentials& credentials, int listener);

 private:
  using Places = std::list<Socket*>;
  class Place;

  void drop_oldest() noexcept;

  std::size_t capacity_;
  std::shared_ptr<Places> places_ = std::make_shared<Places>();
};

}  // namespace antiphon::tcp
