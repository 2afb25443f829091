#pragma once

#include "actors/operations/server_operations.hpp"
#include "actors/rank/rpc/client_clock.hpp"
#include "actors/rank/rpc/messaging.hpp"

#include <memory>

namespace antiphon {

/// One client's calls at one server. It keeps a receive posted for that client's next request,
/// while the client has fewer than `max_in_flight_per_client` calls. Further requests are
/// unexpected messages, so the client's credit bounds them.
class Session : public std::enable_shared_from_this<Session> {
 public:
  struct Client {
    PeerId id = 0;

    rpc::Peer identity;
    std::optional<Duration> clock_offset;  ///< As for `ClientClock`.
  };

  Session(RankState& state, Messaging& messaging, std::shared_ptr<ServeOperation> server,
          Client client);
  /// The session of a receive whose parent is a `ServeOperation`.
  [[nodiscard]] static Session& of(Operation& receive) noexcept;

  [[nodiscard]] ServeOperation& server() const noexcept { return *server_; }
  [[nodiscard]] PeerId client() const noexcept { return client_; }
  [[nodiscard]] CallCounters::PeerEntry counters() const noexcept { return counters_; }
  [[nodiscard]] bool is_client_gone() const noexcept { return is_client_gone_; }
  /// False once nothing more will be sent to the client, or received from it. A service peer's id
  /// may then be given to another client.
  [[nodiscard]] bool needs_client() const noexcept;
  /// Whether it has no call, and will take no other.
  [[nodiscard]] bool is_over() const noexcept {
    return call_count_ == 0 && !is_receiving_ && !takes_requests();
  }

  /// Posts the receive, if there is room for another call.
  void receive_next();
  void on_receive_ended();
  void on_handler_done(ServedCall& call);
  void on_answer_ended(ServedCall& call);

  /// Drops the request, or stops its handler or its reply. `code` and `reason` go to the client.
  void interrupt(ServedCall& call, ErrorCode code, const std::string& reason);
  /// Returns whether the session had that call.
  bool cancel(Tag id);
  /// For a server that no longer `takes_requests`.
  void stop_receiving();
  /// Interrupts the calls that have no answer yet. Replies that are being sent go on.
  void stop_handlers();
  void on_client_gone();

  /// Has the stop callbacks of `call` run off the loop.
  static void request_stop(RankState& state, ServedCall& call);

 private:
  struct RequestReceive final : ReceiveOperation {
    Session* session = nullptr;
  };

  [[nodiscard]] bool takes_requests() const noexcept {
    return !is_client_gone_ && server_->takes_requests.load();
  }
  void take(Message request);
  /// Sends `call_ended`, with `call.error` if that is set.
  void send_call_ended(ServedCall& call);
  void finish_if_done(ServedCall& call);

  RankState& state_;
  Messaging& messaging_;
  std::shared_ptr<ServeOperation> server_;
  PeerId client_;
  std::shared_ptr<const rpc::Peer> identity_;
  CallCounters::PeerEntry counters_;
  ClientClock clock_;

  RequestReceive receive_;
  detail::ValueState<Message> received_;
  bool is_receiving_ = false;
  bool is_received_call_cancelled_ = false;  ///< Between `cancel` and `on_receive_ended`.
  bool is_client_gone_ = false;
  MemberList<ServedCall, &ServedCall::in_session> calls_;
  std::size_t call_count_ = 0;
};

}  // namespace antiphon
