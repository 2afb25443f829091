#pragma once

#include <antiphon/parts.hpp>
#include <antiphon/rpc/channel.hpp>

#include "actors/operations/call_counters.hpp"
#include "actors/operations/operation.hpp"
#include "actors/protocol/rpc.hpp"

#include <functional>
#include <mutex>

// The operations behind `rpc::Channel`.
namespace antiphon {

struct ChannelOperation;

/// One call, with a child for its request and one for its reply. Its future holds a `Status` if
/// `reply` has a buffer, and otherwise a `Message`.
struct CallOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::call;
  CallOperation() noexcept : Operation(own_kind) {}

  void write_details(OperationDetails& details) const noexcept override {
    details.emplace<MethodDetails>() = {header.method.value, request_bytes};
  }
  [[nodiscard]] std::optional<CallOutcome> outcome_of(const Error& cause) const noexcept override {
    if (cause.outcome()) {
      return cause.outcome();  // The server has said so.
    }
    const bool server_left_without_answer =
        cause.code() == ErrorCode::peer_left && reply.arrival == 0;
    return request.may_arrive && !server_left_without_answer ? CallOutcome::unknown
                                                             : CallOutcome::not_executed;
  }

  std::shared_ptr<ChannelOperation> channel;
  RequestHeader header;
  Parts parts;  ///< The program's, and then `header`.
  std::size_t request_bytes = 0;
  SendOperation request;
  ReceiveOperation reply;

  // For `Calls`.
  MemberHook in_channel;
  CallCounters::PendingCall counted;
  int pending_children = 0;  ///< 0 while the call waits for a connection.
  bool has_reply = false;
  bool is_interrupted = false;
  bool has_lost_link = false;  ///< If so, `request.to` may now be the id of another service peer.
  std::optional<Error> error;  ///< The first failure.
};

/// A channel. It stays pending until it has been cancelled and its calls have ended.
struct ChannelOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::channel;
  ChannelOperation() noexcept : Operation(own_kind) {}

  [[nodiscard]] rpc::ChannelStatus status() const {
    const std::scoped_lock lock(status_mutex_);
    return status_;
  }
  void set_status(const rpc::ChannelStatus& status) {
    const std::scoped_lock lock(status_mutex_);
    status_ = status;
  }
  void set_connected(bool is_connected) {
    const std::scoped_lock lock(status_mutex_);
    status_.is_connected = is_connected;
  }

  /// Makes one attempt to connect after `delay`, which ends with `ServiceConnected`. Empty for a
  /// channel on a group.
  std::function<void(std::weak_ptr<Operation> channel, Duration delay)> connect;
  bool waits_for_server = true;
  std::string server_name;  ///< "rank 2", or "the server at node1:7000".
  CallCounters counters{/*lists_called_methods=*/true};
  CallCounters::PeerEntry server_entry;

  // For `Calls`.
  std::optional<PeerId> server;  ///< Empty while there is no connection.

  MemberList<CallOperation, &CallOperation::in_channel> calls;  ///< Oldest first.
  bool is_connecting = false;
  bool is_closing = false;
  Duration retry_delay{};
  std::string connect_failure;  ///< Why the latest attempt has failed, if it has.
  std::optional<std::uint64_t> server_id;

 private:
  mutable std::mutex status_mutex_;
  rpc::ChannelStatus status_;
};

}  // namespace antiphon
