#pragma once

#include "transport/tcp/handshake.hpp"

#include <list>
#include <memory>

namespace antiphon::tcp {

/// The accepted connections that have not yet proved the secret. Their number is limited, and a new
/// connection replaces the oldest. So silent clients can neither use up the descriptors nor keep a
/// rank out: a rank needs only one round trip, and reconnects if it is dropped.
///
/// Copies share one list. Not thread-safe.
class PendingAccepts {
 public:
  /// Throws when the acceptor is closed or shut down, or when no descriptor can be freed.
  Task<Socket> accept(Acceptor& acceptor);
  /// Runs `tcp::read_proof`, during which the connection counts as pending.
  Task<ClientProof> read_proof(Socket& socket);
  /// Runs the whole handshake: `read_proof`, and then `answer_proof`.
  Task<Handshake> authenticate(Socket& socket, const Credentials& credentials, int listener);

 private:
  /// The connection counts as pending until the result is destroyed.
  std::shared_ptr<void> add(Socket& socket);
  void drop_oldest() noexcept;

  std::shared_ptr<std::list<Socket*>> sockets_ = std::make_shared<std::list<Socket*>>();
};

}  // namespace antiphon::tcp
