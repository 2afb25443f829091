#pragma once

#include <antiphon/detail/option.hpp>
#include <antiphon/detail/rpc_types.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/rpc/reply.hpp>
#include <antiphon/rpc/request.hpp>
#include <antiphon/rpc/statistics.hpp>
#include <antiphon/timeout.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

namespace antiphon::detail {

class ServerState;
using HandlerResult = std::variant<rpc::Reply, Future<rpc::Reply>>;
using RequestHandler = std::function<HandlerResult(rpc::Request&)>;

}  // namespace antiphon::detail

namespace antiphon::rpc {

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
struct ServerOptions {
  /// How many calls of one client the server holds at once, from accepting the request until the
  /// reply has been sent. That client's further requests wait, and other clients are not affected.
  std::size_t max_in_flight_per_client = 8;
  /// A larger request is refused, with `ErrorCode::resource_exhausted`.
  std::size_t max_request_bytes = std::size_t{1} << 30U;
  /// The shared secret that a listener's clients need in order to connect. It must differ from the
  /// job's secret. By default, ANTIPHON_SERVICE_SECRET. Without a secret, only this user's
  /// processes can connect, and only on loopback.
  std::optional<std::string> secret{};
  /// Where the handlers run. By default they run one at a time, in the order in which the requests
  /// were accepted, on a completion thread or on a thread that waits for `Server::ended`.
  detail::Option<Executor> executor{};
  /// Is called when a client has disconnected. It runs where the handlers run.
  std::function<void(const Peer&)> on_disconnect{};
};
// NOLINTEND(readability-redundant-member-init)

/// Answers calls, from `Listener::serve` or `Group::serve`. Its members are thread-safe.
///
/// Each connection takes one descriptor. A client that is silent for the heartbeat timeout is
/// disconnected, and reconnects at its next call. Give a service with many clients a secret even on
/// one host: without one, checking each new client's user pauses all calls for a few milliseconds.
class ANTIPHON_API Server {
 public:
  /// For the library; programs call `serve`.
  explicit Server(std::shared_ptr<detail::ServerState> state) noexcept;
  Server(Server&&) noexcept;
  Server& operator=(Server&& other) noexcept;
  /// Stops at once. It cancels the calls in flight, and waits for their handlers. It also waits for
  /// the handlers' futures, as a `Scope` does, so any executor that those futures need must keep
  /// running on another thread. Declare the server after the data that its handlers use, so that
  /// the server is destroyed first. To let the calls finish, wait for `drain` first.
  ~Server();

  /// Sets the handler of `method`, for all clients. `handler(Request)` returns a `Reply`, a
  /// `Future<Reply>`, a `std::variant` of those two, or nothing. If it throws or its future fails,
  /// the caller gets that error, with `CallOutcome::handler_failed`. When the request's
  /// `stop_token` gets a stop request, the handler's future is cancelled too.
  ///
  /// A handler that blocks delays all other calls, unless the server has an executor with several
  /// threads. Return a future instead, and move the `Request` into its continuation or coroutine.
  ///
  /// A call of a method without a handler fails with `ErrorCode::unsupported`. But a call may
  /// arrive between `serve` and `on`. So such a call waits for its handler until one second after
  /// the latest `serve` or `on`, or until `ended` is called, whichever is first.
  template <std::invocable<Request> Handler>
  Server& on(Method method, Handler handler) {
    set_handler(method,
                [own = std::make_shared<Handler>(std::move(handler))](
                    Request& request) -> detail::HandlerResult {
                  if constexpr (std::is_void_v<std::invoke_result_t<Handler&, Request>>) {
                    (*own)(std::move(request));
                    return Reply();
                  } else {
                    return (*own)(std::move(request));
                  }
                });
    return *this;
  }

  /// Accepts no more requests, and completes once the calls in flight have been answered. If
  /// `timeout` passes first, it cancels the remaining calls and fails with `ErrorCode::timeout`.
  /// Requests that the server had not accepted go to the next server at the same address or on the
  /// same group.
  Future<void> drain(Timeout timeout = no_timeout);

  /// Completes once the server has been drained or has stopped, like gRPC's `Server::Wait`. Call it
  /// after setting the handlers. It fails if the runtime shuts down or the group is aborted.
  /// Cancelling it stops the server.
  Future<void> ended() const;

  [[nodiscard]] Statistics statistics() const;

 private:
  [[nodiscard]] detail::ServerState& state() const;
  void set_handler(Method method, detail::RequestHandler handler);

  std::shared_ptr<detail::ServerState> state_;
};

}  // namespace antiphon::rpc
