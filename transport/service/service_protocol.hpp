#pragma once

#include "transport/bootstrap/join_protocol.hpp"
#include "transport/service/service_config.hpp"
#include "transport/tcp/handshake.hpp"

#include <memory>
#include <string>

// What a client and a server's listener say after the TCP handshake:
//
//     both:   a random token; from the two, they derive the keys for the messages below
//     client: its protocol version, its `ServiceHello` and its name
//     server: its `ServiceHello`, or a refusal
//     client: "shm" if it has passed two inboxes to the server's `local_socket`, or else "tcp"
//     server: "ready"
//
// With "tcp", the connection then carries frames. Every release must keep the tokens, the version
// and the refusal, since they are how different releases find out about each other.
namespace antiphon {

/// It is sent as its bytes.
struct ServiceHello {
  /// This end's hello, with a new `sender_name`.
  [[nodiscard]] static ServiceHello of(const ServiceConfig& config);
  [[nodiscard]] std::string encode() const;
  /// Throws `Error`.
  [[nodiscard]] static ServiceHello decode(std::string_view encoded);

  ServiceLimits limits;
  std::uint64_t network = 0;  ///< As in `Contact`.
  std::uint64_t host = 0;     ///< As in `Contact`, or 0 if this end does not use shared memory.
  std::int64_t process_id = 0;
  Duration clock{};
  std::uint64_t tls = 0;  ///< The client's `TlsMode`, and then the server's decision: 1 or 0.
  // These two are only in the server's hello.
  std::uint64_t server_id = 0;
  std::uint64_t local_socket = 0;  ///< Identifies a `LocalListener` for this client, or is 0.
};

/// The keys of one connection.
struct ServiceKeys {
  /// Exchanges the tokens.
  static tcp::Task<ServiceKeys> agree(tcp::Socket& socket, const Secret& secret, bool is_server);

  JoinMessages incoming;
  JoinMessages outgoing;
  Secret link;  ///< For TLS, and for passing the inboxes.
};

/// Takes the descriptor out of `socket`, and makes it a link. Throws `Error`.
[[nodiscard]] std::shared_ptr<ServiceLink> link_over(tcp::Socket& socket, const ServiceKeys& keys,
                                                     bool is_server, bool is_encrypted);

/// The server's end, for a client whose proof has been read. An exception ends only this
/// connection.
tcp::Task<void> accept_service_client(tcp::Socket& socket, tcp::ClientProof proof,
                                      std::shared_ptr<const ServiceAcceptor> acceptor);

}  // namespace antiphon
