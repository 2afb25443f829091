#include "transport/bootstrap/join_server.hpp"

#include "runtime/loop/poller.hpp"
#include "transport/bootstrap/join_connection.hpp"
#include "transport/service/service_protocol.hpp"
#include "transport/tcp/pending_accepts.hpp"

#include <fmt/format.h>

#include <sys/socket.h>

#include <chrono>
#include <new>
#include <utility>

namespace antiphon {
namespace {

/// How long a newcomer may take until it has sent its contact.
constexpr std::chrono::seconds contact_timeout{30};

}  // namespace

/// The rank actor owns it, and the poller outlives that actor.
class JoinServer::WaitingNewcomer final : public Newcomer {
 public:
  WaitingNewcomer(const Contact& contact, JoinMessages messages, std::shared_ptr<JoinServer> server,
                  Poller& poller, std::weak_ptr<JoinConnection> connection) noexcept
      : Newcomer(contact),
        messages_(std::move(messages)),
        server_(std::move(server)),
        poller_(poller),
        connection_(std::move(connection)) {}
  WaitingNewcomer(const WaitingNewcomer&) = delete;
  WaitingNewcomer& operator=(const WaitingNewcomer&) = delete;

  ~WaitingNewcomer() override {
    try {
      answer(std::nullopt);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it waits until its timeout
    }
  }

  void admit(Bytes welcome) override {
    answer(messages_.encode({reinterpret_cast<const char*>(welcome.data()), welcome.size()}));
  }
  void refuse(const Error& error) override {
    server_->config_.log.warning("refused a newcomer: " + error.reason());
    answer(messages_.encode_refusal(error));
  }

 private:
  /// Only the first call counts.
  void answer(std::optional<std::string> message) {
    poller_.post([server = server_, weak = std::exchange(connection_, {}),
                  last = std::move(message)](asio::io_context& /*io*/) {
      if (const auto connection = weak.lock()) {
        server->unanswered_.erase(connection.get());
        last ? connection->finish(*last) : connection->close();
      }
    });
  }

  JoinMessages messages_;
  std::shared_ptr<JoinServer> server_;
  Poller& poller_;
  std::weak_ptr<JoinConnection> connection_;
};

/// The coroutines that run on the poller. An exception ends only its own connection.
struct JoinServer::Tasks {
  using Self = std::shared_ptr<JoinServer>;

  static tcp::Task<void> accept_loop(Self self, Poller& poller, tcp::Acceptor acceptor) {
    tcp::PendingAccepts pending;
    while (true) {
      try {
        tcp::Socket socket = co_await pending.accept(acceptor);
        const auto connection =
            std::make_shared<JoinConnection>(std::move(socket), self->config_.heartbeat_timeout);
        tcp::spawn(acceptor.get_executor(), serve(self, poller, pending, connection));
        continue;
      } catch (const std::system_error& error) {
        if (!tcp::is_out_of_descriptors(error.code())) {
          co_return;
        }
      }
      co_await tcp::sleep_for(acceptor.get_executor(), std::chrono::milliseconds(20));
    }
  }

  static tcp::Task<void> serve(Self self, Poller& poller, tcp::PendingAccepts pending,
                               std::shared_ptr<JoinConnection> connection) {
    const Config& config = self->config_;
    tcp::Socket& socket = connection->socket();
    std::optional<tcp::TimeLimit> limit(std::in_place, socket, contact_timeout);
    const std::string client = socket.remote_endpoint().address().to_string();
    const tcp::ClientProof proof = co_await pending.read_proof(socket);
    if (proof.is_for_service) {
      if (const auto service = self->service()) {  // Otherwise the client tries again later.
        co_await accept_service_client(socket, proof, service);
      }
      co_return;
    }
    const Credentials credentials{config.secret};
    const tcp::Handshake outcome =
        co_await tcp::answer_proof(socket, proof, credentials, join_listener);
    if (outcome != tcp::Handshake::trusted) {
      config.log.warning(
          config.has_secret
              ? fmt::format("refused {}, which does not know the job's secret", client)
              : fmt::format("refused {}, since a job admits newcomers only if it has a secret "
                            "(ANTIPHON_SECRET or `secret`)",
                            client));
      co_return;
    }

    const std::string own_token = random_token();
    co_await tcp::write_all(socket, own_token);
    const std::string newcomers_token = co_await tcp::read_exactly(socket, token_bytes);
    const std::string token = newcomers_token + own_token;
    const JoinMessages incoming(config.secret, token, JoinMessages::Sender::newcomer);
    const JoinMessages outgoing(config.secret, token, JoinMessages::Sender::member);
    const std::string terms = co_await tcp::read_message(socket, max_join_message_bytes);
    const std::optional<Error> refusal = config.terms.check(incoming.decode(terms).body);
    const std::string reply =
        refusal ? outgoing.encode_refusal(*refusal) : outgoing.encode(config.own_address);
    co_await tcp::write_message(socket, reply);
    if (refusal) {
      config.log.warning(fmt::format("refused {}: {}", client, refusal->reason()));
      co_return;
    }
    const std::string encoded = co_await tcp::read_message(socket, max_join_message_bytes);
    const Contact contact = decode_contact(incoming.decode(encoded).body);
    limit.reset();
    if (self->is_closed_.load() || !config.is_member()) {
      co_return;
    }

    connection->start_heartbeats();
    self->unanswered_.insert(connection.get());
    try {
      config.on_arrived(
          std::make_shared<WaitingNewcomer>(contact, outgoing, self, poller, connection));
      co_await connection->read();     // The newcomer has nothing more to say, and hangs up.
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    self->unanswered_.erase(connection.get());
    connection->close();
    config.on_left(contact.name);
  }
};

void JoinServer::start() {
  const std::shared_ptr<Poller> poller(poller_);
  poller->post([self = shared_from_this(), &own = *poller](asio::io_context& io) {
    tcp::spawn(io.get_executor(),
               Tasks::accept_loop(self, own,
                                  tcp::adopt_acceptor(io, self->listener_.endpoint,
                                                      self->listener_.copy.release())));
  });
}

bool JoinServer::try_set_service(std::shared_ptr<const ServiceAcceptor> service) {
  const std::scoped_lock lock(service_mutex_);
  if (service_ && service_->is_accepting()) {
    return false;
  }
  service_ = std::move(service);
  return true;
}

std::shared_ptr<const ServiceAcceptor> JoinServer::service() {
  const std::scoped_lock lock(service_mutex_);
  return service_ && service_->is_accepting() ? service_ : nullptr;
}

void JoinServer::close_port() noexcept {
  is_closed_.store(true);
  shutdown(listener_.socket.get(), SHUT_RDWR);
}

void JoinServer::close() noexcept try {
  if (fork_guard_.is_forked_child()) {
    return;
  }
  close_port();
  if (const std::shared_ptr<Poller> poller = poller_.lock()) {
    poller->post([self = shared_from_this()](asio::io_context& /*io*/) {
      for (JoinConnection* const connection : std::exchange(self->unanswered_, {})) {
        connection->close();
      }
    });
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they can still be admitted
}

}  // namespace antiphon
