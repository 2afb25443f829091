#include "runtime/loop/poller.hpp"
#include "transport/service/service_link.hpp"
#include "transport/service/service_protocol.hpp"
#include "transport/shm/local_socket.hpp"

#include <fmt/format.h>

// The client's end of service_protocol.hpp.
namespace antiphon {
namespace {

/// How long one attempt may take at one address.
constexpr std::chrono::seconds service_attempt_limit{10};

/// Another attempt would fail in the same way.
struct ServiceRefusal : Error {
  ServiceRefusal(ErrorCode code, std::string reason) : Error(code, "", std::move(reason)) {}
};

void throw_unless_trusted(tcp::Handshake outcome) {
  switch (outcome) {
    case tcp::Handshake::trusted: return;
    case tcp::Handshake::other_program:
      throw ServiceRefusal(ErrorCode::mismatch,
                           "the port belongs to a program other than Antiphon");
    case tcp::Handshake::other_user:
      throw ServiceRefusal(ErrorCode::mismatch,
                           "it is a process of another user or host, so both ends need the same "
                           "ANTIPHON_SERVICE_SECRET or `secret`");
    case tcp::Handshake::other_secret:
      throw ServiceRefusal(
          ErrorCode::mismatch,
          "the client's and the server's secrets (ANTIPHON_SERVICE_SECRET or `secret`) differ, or "
          "only one has a secret, or the port is not a listener's");
  }
}

/// Null if the memory cannot be made or passed. The link then uses TCP.
std::shared_ptr<ServiceLink> pass_inboxes(std::uint64_t local_socket, const Secret& secret) try {
  const Descriptor servers = make_service_inbox();
  const Descriptor own = make_service_inbox();
  return make_shm_service_link(
      send_memory(LocalListener::address_for(local_socket), secret, 0, servers, own), own, servers);
} catch (const Error&) {
  return nullptr;
}

tcp::Task<std::shared_ptr<ServiceConnection>> connect_at(asio::any_io_executor executor,
                                                         const ServiceConnector& connector,
                                                         SocketAddress address) {
  if (connector.credentials.same_user_only && !is_loopback(address.address)) {
    throw ServiceRefusal(ErrorCode::invalid_argument,
                         "without a secret, a service is reached only on loopback: give the server "
                         "and its clients the same ANTIPHON_SERVICE_SECRET or `secret`");
  }
  tcp::Socket socket(executor);
  const tcp::TimeLimit limit(socket, service_attempt_limit);
  co_await tcp::connect_to(socket, address);
  const tcp::Handshake outcome =
      co_await tcp::client_handshake(socket, connector.credentials, tcp::service_listener);
  throw_unless_trusted(outcome);
  const ServiceKeys keys = co_await ServiceKeys::agree(socket, connector.credentials.secret, false);

  const ServiceHello own = ServiceHello::of(connector);
  const std::string first = keys.outgoing.encode(
      pack(Fields{std::to_string(connector.protocol), own.encode(), connector.client_name}));
  co_await tcp::write_message(socket, first);
  const std::string reply = co_await tcp::read_message(socket, max_join_message_bytes);
  const JoinMessages::Decoded decoded = keys.incoming.decode(reply);
  if (decoded.refusal) {
    throw ServiceRefusal(decoded.refusal->code(), decoded.refusal->reason());
  }
  const ServiceHello server = ServiceHello::decode(decoded.body);

  auto connection = std::make_shared<ServiceConnection>();
  if (server.local_socket != 0) {
    connection->link = pass_inboxes(server.local_socket, keys.link);
    connection->shares_memory = connection->link != nullptr;
  }
  const std::string choice = keys.outgoing.encode(connection->shares_memory ? "shm" : "tcp");
  co_await tcp::write_message(socket, choice);
  co_await tcp::read_message(socket, max_join_message_bytes);  // "ready"
  if (!connection->shares_memory) {
    connection->link = link_over(socket, keys, /*is_server=*/false, server.tls != 0);
  }
  connection->own_limits = own.limits;
  connection->peer_limits = server.limits;
  connection->server_id = server.server_id;
  co_return connection;
}

/// Does not block the poller's thread, as `resolve_name` would.
tcp::Task<std::vector<std::string>> resolve_service_host(asio::any_io_executor executor,
                                                         std::string host) {
  std::vector<std::string> addresses;
  if (parse_address(host)) {
    addresses.push_back(host);
    co_return addresses;
  }
  using Resolver = asio::ip::tcp::resolver;
  Resolver resolver(executor);
  const auto start = [&](const auto& handler) {
    resolver.async_resolve(
        host, "0", Resolver::numeric_service,
        [&addresses, handler](const std::error_code& error, const Resolver::results_type& results) {
          for (const auto& entry : results) {
            addresses.push_back(entry.endpoint().address().to_string());
          }
          handler(error);
        });
  };
  [[maybe_unused]] const std::error_code unresolved = co_await tcp::AsyncOperation(start);
  co_return addresses;
}

std::string describe_connect_failure(const std::error_code& code) {
  if (code == asio::error::eof || code == asio::error::connection_reset) {
    return "the port is open, but has no server";
  }
  return code == asio::error::operation_aborted ? "no answer" : code.message();
}

tcp::Task<void> attempt_to_connect(asio::any_io_executor executor,
                                   std::shared_ptr<const ServiceConnector> connector,
                                   Duration delay, OnServiceConnected on_end) {
  co_await tcp::sleep_for(executor, delay);
  const std::vector<std::string> addresses =
      co_await resolve_service_host(executor, connector->server.address);
  std::optional<Error> refusal;
  std::string problem = "the host name does not resolve";
  for (const std::string& address : addresses) {
    const SocketAddress endpoint{address, connector->server.port};
    try {
      auto connection = co_await connect_at(executor, *connector, endpoint);
      on_end(std::move(connection), std::nullopt);
      co_return;
    } catch (const ServiceRefusal& error) {
      refusal = error;
    } catch (const std::system_error& error) {
      problem = describe_connect_failure(error.code());
    }
  }
  on_end(nullptr, refusal.value_or(Error(ErrorCode::peer_lost, "", problem)));
}

}  // namespace

void connect_to_service(Poller& poller, std::shared_ptr<const ServiceConnector> connector,
                        Duration delay, OnServiceConnected on_end) {
  poller.post([own = std::move(connector), delay,
               report = std::move(on_end)](asio::io_context& io) {
    tcp::spawn(io.get_executor(), attempt_to_connect(io.get_executor(), own, delay, report),
               [report](const std::exception_ptr& thrown) {
                 if (thrown) {
                   report(nullptr, Error(ErrorCode::peer_lost, "", Error::from(thrown).reason()));
                 }
               });
  });
}

}  // namespace antiphon
