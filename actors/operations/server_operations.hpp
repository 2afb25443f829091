#pragma once

#include <antiphon/rpc/reply.hpp>
#include <antiphon/rpc/request.hpp>

#include "actors/operations/call_counters.hpp"
#include "actors/operations/operation.hpp"

#include <atomic>
#include <stop_token>
#include <variant>

// The operations behind `rpc::Server`.
namespace antiphon {

class Session;

/// A request that a server has taken. It is pending until its handler is done and its answer has
/// left the process. The rank actor starts it, and no program sees its future.
struct ServedCall final : Operation {
  static constexpr OperationKind own_kind = OperationKind::served_call;
  ServedCall() noexcept : Operation(own_kind) {}

  void write_details(OperationDetails& details) const noexcept override {
    details.emplace<MethodDetails>() = {counted.method.value, counted.request_bytes};
  }

  /// Returns true to the first caller only: the thread that starts the handler, or the rank actor
  /// when it drops the request.
  [[nodiscard]] bool claim() noexcept { return !is_claimed.exchange(true); }

  std::atomic<bool> is_claimed = false;
  std::stop_source stop;

  // These belong to the handler's side until `HandlerDone`.
  std::optional<rpc::Request> request;
  rpc::Reply reply;
  std::optional<Error> handler_error;  ///< It has an outcome.

  /// The child that sends the reply, or waits for `call_ended` to leave. The handler's side sets
  /// only its parts, bytes and GPU.
  SendOperation answer;

  // For the `Session`.
  std::shared_ptr<Session> session;
  MemberHook in_session;
  CallCounters::PendingCall counted;
  bool is_handler_done = false;
  bool is_answering = false;
  std::optional<Error> error;  ///< What the client is told.
};

/// Takes a server's work off the loop. The rank actor calls it, and gets `HandlerDone` for each
/// call.
class ServerQueue {
 public:
  /// A call, or a client that has gone.
  using Item = std::variant<std::shared_ptr<ServedCall>, std::shared_ptr<const rpc::Peer>>;

  virtual ~ServerQueue() = default;
  virtual void push(Item item) = 0;
};

/// A server. Its future is that of `Server::ended`.
struct ServeOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::serve;
  ServeOperation() noexcept : Operation(own_kind) {}

  std::size_t max_in_flight_per_client = 0;
  std::size_t max_request_bytes = 0;
  std::shared_ptr<ServerQueue> queue;
  CallCounters counters{/*lists_called_methods=*/false};
  /// Any thread may clear this, before it drains or stops the server.
  std::atomic<bool> takes_requests = true;
};

struct DrainOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::drain;
  DrainOperation() noexcept : Operation(own_kind) {}

  std::shared_ptr<ServeOperation> server;
};

}  // namespace antiphon
