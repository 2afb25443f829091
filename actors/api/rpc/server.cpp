#include <antiphon/listener.hpp>
#include <antiphon/rpc/server.hpp>

#include "actors/api/call.hpp"
#include "actors/api/rpc/dispatcher.hpp"
#include "actors/api/rpc/service_settings.hpp"
#include "transport/bootstrap/join_server.hpp"

namespace antiphon {

/// What an `rpc::Server` owns. Its destructor stops the server.
class detail::ServerState {
 public:
  /// Throws `Error`.
  ServerState(const Group& group, bool is_on_listener, const rpc::ServerOptions& options)
      : group_(group), dispatcher_(std::make_shared<Dispatcher>(Call::runtime(group_), options)) {
    ServeOperation* started = nullptr;
    ended_ = Access::state(Call::start<ServeOperation, void>(
        group_, "serve", {.timeout = no_timeout}, [&](ServeOperation& serve) {
          if (options.max_in_flight_per_client == 0) {
            refuse_argument("`max_in_flight_per_client` is 0; expected at least 1");
          }
          if (is_on_listener) {
            move_to_service_context(serve);
          }
          serve.max_in_flight_per_client = options.max_in_flight_per_client;
          serve.max_request_bytes = options.max_request_bytes;
          serve.queue = dispatcher_;
          dispatcher_->set_future(*serve.state);
          started = &serve;
        }));
    // If another thread held the loop, the rank actor may not have seen the operation yet.
    if (!ended_->ready()) {
      Call::runtime(group_)->loop().post_and_wait([] {});
    }
    if (ended_->ready()) {
      ended_->take();
    }
    serve_ = {ended_, started};
  }
  ServerState(const ServerState&) = delete;
  ServerState& operator=(const ServerState&) = delete;
  ~ServerState() {
    if (Call::runtime(group_)->is_forked_child()) {
      return;  // The handlers' threads are the parent's.
    }
    serve_->takes_requests.store(false);
    State::cancel(ended_);
    dispatcher_->close();
  }

  [[nodiscard]] const std::shared_ptr<ServeOperation>& serve() const noexcept { return serve_; }
  [[nodiscard]] Dispatcher& dispatcher() const noexcept { return *dispatcher_; }

  Future<void> ended() const {
    dispatcher_->end_setup();
    return Access::make(ended_);
  }

  Future<void> drain(Timeout timeout) const {
    serve_->takes_requests.store(false);
    dispatcher_->end_setup();
    return Call::start<DrainOperation, void>(group_, "drain", {.timeout = timeout},
                                             [&](DrainOperation& drain) {
                                               drain.context = serve_->context;
                                               drain.base_context = serve_->base_context;
                                               drain.server = serve_;
                                             });
  }

 private:
  Group group_;
  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<ValueState<void>> ended_;
  std::shared_ptr<ServeOperation> serve_;
};

rpc::Server Group::serve(const rpc::ServerOptions& options) const {
  return rpc::Server(
      std::make_shared<detail::ServerState>(*this, /*is_on_listener=*/false, options));
}

rpc::Server Group::serve() const { return serve({}); }

rpc::Server Listener::serve(const rpc::ServerOptions& options) const& {
  return named("serve", [&] {
    if (!server_) {
      refuse_argument("the listener is closed");
    }
    ServiceAcceptor acceptor{make_service_config(*runtime_, options.secret), random_number(),
                             runtime_->log(), nullptr, nullptr};
    if (const SocketAddress& port = server_->endpoint();
        acceptor.credentials.same_user_only && !is_loopback(port.address)) {
      refuse_argument(
          "other hosts can reach {}, and the service has no secret: give the server and its "
          "clients the same ANTIPHON_SERVICE_SECRET or `secret`, or listen on 127.0.0.1, or, to "
          "let anybody call it, set ANTIPHON_INSECURE=1 or the runtime's `insecure`",
          to_string(port));
    }
    auto state =
        std::make_shared<detail::ServerState>(Group(runtime_), /*is_on_listener=*/true, options);
    const std::weak_ptr<ServeOperation> weak = state->serve();
    acceptor.is_accepting = [weak] {
      const auto serve = weak.lock();
      return serve && serve->takes_requests.load();
    };
    acceptor.on_connected = [weak, rank = runtime_->rank_actor()](auto connection) {
      post(rank, message::ServiceConnected{weak.lock(), std::move(connection), std::nullopt});
    };
    if (!server_->try_set_service(std::make_shared<ServiceAcceptor>(std::move(acceptor)))) {
      refuse_argument("this listener has a server already; drain or destroy that one first");
    }
    return rpc::Server(std::move(state));
  });
}

rpc::Server Listener::serve() const& { return serve({}); }

namespace rpc {

Server::Server(std::shared_ptr<detail::ServerState> state) noexcept : state_(std::move(state)) {}
Server::Server(Server&&) noexcept = default;
Server& Server::operator=(Server&& other) noexcept = default;
Server::~Server() = default;

detail::ServerState& Server::state() const {
  if (!state_) {
    detail::throw_misuse("Server", "it has been moved from");
  }
  return *state_;
}

void Server::set_handler(Method method, detail::RequestHandler handler) {
  state().serve()->counters.add_method(method);
  state().dispatcher().set_handler(method, std::move(handler));
}

Future<void> Server::drain(Timeout timeout) { return state().drain(timeout); }

Future<void> Server::ended() const { return state().ended(); }

Statistics Server::statistics() const { return state().serve()->counters.read(); }

}  // namespace rpc
}  // namespace antiphon
