#include "transport/service/service_link.hpp"
#include "transport/service/service_protocol.hpp"
#include "transport/shm/local_socket.hpp"

#include <fmt/format.h>

// The server's end of service_protocol.hpp.
namespace antiphon {
namespace {

struct ClientHello {
  ServiceHello hello;
  std::string name;
};

/// Throws `Error` if the client must be refused.
ClientHello read_client_hello(const ServiceAcceptor& acceptor, std::string_view message) {
  if (const int theirs = to_int(unpack(message, 1)[0]); theirs != acceptor.protocol) {
    throw Error(ErrorCode::mismatch, "",
                fmt::format("the server runs a different release of Antiphon: it has protocol "
                            "version {}, and the client has {}",
                            acceptor.protocol, theirs));
  }
  const Fields fields = unpack(message, 3);
  return {ServiceHello::decode(fields[1]), fields[2].substr(0, max_client_name_bytes)};
}

/// Whether a TCP link to this client is encrypted. Throws `Error` if the two ends cannot agree.
bool decide_on_tls(const ServiceAcceptor& acceptor, const ServiceHello& client) {
  const auto is_wanted = [&](TlsMode mode) {
    return acceptor.tls == mode || client.tls == static_cast<std::uint64_t>(mode);
  };
  const bool leaves_host = client.network != acceptor.host.network_number();
  if (!is_wanted(TlsMode::required)) {
    return acceptor.has_secret && leaves_host && !is_wanted(TlsMode::off);
  }
  if (is_wanted(TlsMode::off)) {
    throw Error(ErrorCode::mismatch, "",
                "ANTIPHON_TLS or `tls` is 1 at one end of the connection, and 0 at the other");
  }
  if (leaves_host && !acceptor.has_secret) {
    throw Error(
        ErrorCode::invalid_argument, "",
        "TLS (ANTIPHON_TLS or `tls`) takes its keys from the service's secret, and none is set: "
        "give the server and its clients the same ANTIPHON_SERVICE_SECRET or `secret`");
  }
  return true;
}

}  // namespace

tcp::Task<void> accept_service_client(tcp::Socket& socket, tcp::ClientProof proof,
                                      std::shared_ptr<const ServiceAcceptor> acceptor) {
  const std::string address = socket.remote_endpoint().address().to_string();
  const tcp::Handshake outcome =
      co_await tcp::answer_proof(socket, proof, acceptor->credentials, tcp::service_listener);
  if (outcome != tcp::Handshake::trusted) {
    acceptor->log.warning(fmt::format("refused a client at {}, which {}", address,
                                      outcome == tcp::Handshake::other_user
                                          ? "belongs to another user"
                                          : "does not know the service's secret"));
    co_return;
  }
  const ServiceKeys keys = co_await ServiceKeys::agree(socket, acceptor->credentials.secret, true);
  const std::string first = co_await tcp::read_message(socket, max_join_message_bytes);

  ServiceHello own = ServiceHello::of(*acceptor);
  own.server_id = acceptor->server_id;
  ClientHello client;
  std::optional<LocalListener> local;
  std::string reply;
  bool is_refused = false;
  try {
    client = read_client_hello(*acceptor, keys.incoming.decode(first).body);
    own.tls = decide_on_tls(*acceptor, client.hello) ? 1 : 0;
  } catch (const Error& refusal) {
    acceptor->log.warning(fmt::format("refused a client at {}: {}", address, refusal.reason()));
    reply = keys.outgoing.encode_refusal(refusal);
    is_refused = true;
  }
  if (!is_refused) {
    if (own.host != 0 && own.host == client.hello.host) {
      own.local_socket = random_number() | 1U;
      local.emplace(own.local_socket);
    }
    reply = keys.outgoing.encode(own.encode());
  }
  co_await tcp::write_message(socket, reply);
  if (is_refused) {
    co_return;
  }

  const std::string choice = co_await tcp::read_message(socket, max_join_message_bytes);
  const auto connection = std::make_shared<ServiceConnection>();
  if (local && keys.incoming.decode(choice).body == "shm") {
    PeerMemory memory = local->accept(keys.link).value();
    // The second descriptor is the client's inbox here, and not a heap.
    connection->link = make_shm_service_link(std::move(memory.socket), memory.inbox, memory.heap);
    connection->shares_memory = true;
  }
  const std::string ready = keys.outgoing.encode("ready");
  co_await tcp::write_message(socket, ready);
  if (!connection->shares_memory) {
    connection->link = link_over(socket, keys, /*is_server=*/true, own.tls != 0);
  }
  connection->is_to_client = true;
  connection->own_limits = own.limits;
  connection->peer_limits = client.hello.limits;
  connection->client_name = client.name.empty()
                                ? fmt::format("process {} at {}", client.hello.process_id, address)
                                : client.name;
  connection->clock_offset = own.clock - client.hello.clock;
  acceptor->on_connected(connection);
}

}  // namespace antiphon
