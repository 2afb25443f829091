#include "actors/rank/rpc/session.hpp"

#include "actors/protocol/rpc.hpp"

#include <fmt/format.h>

namespace antiphon {
namespace {

/// A served call and its future's state, in one allocation.
struct ServedCallState final : detail::State {
  using State::State;
  ServedCall call;
};

constexpr const char* server_has_stopped = "the server has stopped";

}  // namespace

Session::Session(RankState& state, Messaging& messaging, std::shared_ptr<ServeOperation> server,
                 Client client)
    : state_(state),
      messaging_(messaging),
      server_(std::move(server)),
      client_(client.id),
      identity_(std::make_shared<rpc::Peer>(std::move(client.identity))),
      counters_(server_->counters.add_peer(*identity_)),
      clock_(client.clock_offset, state.now()) {
  receive_.session = this;
  receive_.state = &received_;
  receive_.members = server_->members;
  receive_.context = request_context(server_->context);
  receive_.from = client_;
  receive_.tag = any_tag;
  // An eager request is always received, since its sender would not hear of a refusal.
  receive_.max_bytes =
      std::max(std::min(server_->max_request_bytes, state.settings.max_message_bytes) +
                   sizeof(RequestHeader),
               state.settings.inline_bytes);
}

Session& Session::of(Operation& receive) noexcept {
  return *static_cast<RequestReceive&>(receive).session;
}

bool Session::needs_client() const noexcept {
  const auto is_unanswered = [](const ServedCall& call) {
    return !call.error || call.is_answering;
  };
  return !is_client_gone_ &&
         (takes_requests() || is_receiving_ || std::ranges::any_of(calls_, is_unanswered));
}

// Taking requests.

void Session::receive_next() {
  if (!is_receiving_ && call_count_ < server_->max_in_flight_per_client && takes_requests()) {
    is_receiving_ = true;
    messaging_.post(receive_, *server_, {shared_from_this(), &received_});
  }
}

// If the receive has failed, the request was withdrawn or refused, and its sender knows that.
void Session::on_receive_ended() {
  is_receiving_ = false;
  const bool is_cancelled = std::exchange(is_received_call_cancelled_, false);
  if (!take_failure(receive_)) {
    Message request = std::move(received_.stored());
    if (!is_client_gone_ && !is_cancelled) {
      take(std::move(request));
    }
  }
  receive_next();
}

void Session::take(Message request) {
  const TimePoint now = state_.now();
  const std::optional<RequestHeader> header = take_request_header(request);
  const rpc::Method method = header.value_or(RequestHeader()).method;
  const std::size_t bytes = total_bytes(request.parts());

  auto allocated = std::make_shared<ServedCallState>(server_->state->host());
  allocated->mark_observed();
  ServedCall& call = allocated->call;
  call.name = "handler";
  call.members = server_->members;
  call.context = server_->context;
  call.base_context = server_->base_context;
  call.deadline = header ? clock_.deadline_of(*header, now) : TimePoint::max();
  call.state = call.answer.state = allocated.get();
  call.session = shared_from_this();
  call.counted = server_->counters.start(method, counters_, bytes, now);
  call.answer.members = receive_.members;
  call.answer.context = reply_context(call.context);
  call.answer.base_context = reply_base_context;
  call.answer.to = client_;
  call.answer.tag = request.tag();
  call.request.emplace(method, std::move(request), identity_, call.deadline, call.stop.get_token());
  call.completion.state = std::move(allocated);
  state_.requests.add(call);
  calls_.push_back(call);
  ++call_count_;

  if (!header) {
    interrupt(call, ErrorCode::invalid_argument, "the request has no valid header");
  } else if (bytes > server_->max_request_bytes) {
    interrupt(call, ErrorCode::resource_exhausted,
              fmt::format("the request has {} bytes, but the server's `max_request_bytes` is {}",
                          bytes, server_->max_request_bytes));
  } else if (server_->is_finished) {
    interrupt(call, ErrorCode::peer_left, server_has_stopped);
  }
  server_->queue->push(share(call));
}

// Answering.

void Session::on_handler_done(ServedCall& call) {
  call.is_handler_done = true;
  if (call.error) {
    finish_if_done(call);  // It was interrupted, and has been answered.
  } else if (call.handler_error || call.answer.parts.empty()) {
    call.error = call.handler_error;
    send_call_ended(call);
  } else {
    call.is_answering = true;
    messaging_.post(call.answer, call, call.completion.state);
  }
}

// The call counts against the client's limit until this frame has left. That bounds the frames that
// wait for a client which never reads.
void Session::send_call_ended(ServedCall& call) {
  if (is_client_gone_) {
    return finish_if_done(call);
  }
  call.is_answering = true;
  state_.requests.add_child(call.answer, call, call.completion.state);
  const ControlHeader header{
      .kind = FrameKind::call_ended, .subject = call.context, .value = call.answer.tag.value};
  const auto body = call.error ? encode_call_failure(*call.error) : std::vector<std::byte>();
  state_.send_and_succeed(call.answer, client_, [&] {
    return PeerTable::frame_with_copy(client_, AnyHeader(header), body);
  });
}

void Session::on_answer_ended(ServedCall& call) {
  call.is_answering = false;
  if (const auto error = take_failure(call.answer); error && !call.error) {
    call.error = call_failure(error->code(),
                              is_client_gone_ ? "the client has disconnected"
                                              : "the reply could not be sent: " + error->reason(),
                              CallOutcome::unknown);
    send_call_ended(call);
  } else {
    finish_if_done(call);
  }
}

void Session::finish_if_done(ServedCall& call) {
  if (!call.is_handler_done || call.is_answering) {
    return;
  }
  call.in_session.unlink();
  --call_count_;
  if (call.error) {
    server_->counters.end(call.counted, call.error->outcome(), 0, state_.now());
    state_.requests.fail(call, *call.error);
  } else {
    server_->counters.end(call.counted, std::nullopt, call.answer.bytes, state_.now());
    state_.requests.succeed(call);
  }
  receive_next();
}

// Interruptions.

void Session::interrupt(ServedCall& call, ErrorCode code, const std::string& reason) {
  if (call.error) {
    return;
  }
  if (call.is_answering) {
    if (call.answer.unsent_links == 0) {  // Otherwise the link has the whole answer.
      messaging_.interrupt(call.answer, failure(code, reason));
    }
    return;
  }
  const bool is_dropped = call.claim();
  if (!is_dropped) {
    request_stop(state_, call);
  }
  call.error =
      call_failure(code, reason, is_dropped ? CallOutcome::not_executed : CallOutcome::unknown);
  send_call_ended(call);
}

void Session::request_stop(RankState& state, ServedCall& call) {
  if (state.requests.is_completing()) {
    state.self.loop().run_off_loop(call.state,
                                   [stopped = share(call)] { stopped->stop.request_stop(); });
  }
}

bool Session::cancel(Tag id) {
  const bool has_received = is_receiving_ && !receive_.completion.failure &&
                            (receive_.is_finished || receive_.cannot_fail);
  if (has_received && received_.stored().tag() == id) {
    is_received_call_cancelled_ = true;
    return true;
  }
  const auto found =
      std::ranges::find(calls_, id, [](const ServedCall& call) { return call.answer.tag; });
  if (found != calls_.end()) {
    interrupt(*found, ErrorCode::cancelled, "the client has cancelled the call, or has timed out");
  }
  return found != calls_.end();
}

// A request that has arrived whole is still taken.
void Session::stop_receiving() {
  if (is_receiving_ && !receive_.cannot_fail) {
    messaging_.interrupt(receive_, failure(ErrorCode::cancelled, server_has_stopped));
  }
}

void Session::stop_handlers() {
  for (ServedCall& call : calls_) {
    if (!call.is_answering) {
      interrupt(call, ErrorCode::peer_left, server_has_stopped);
    }
  }
}

void Session::on_client_gone() {
  if (std::exchange(is_client_gone_, true)) {
    return;
  }
  stop_receiving();
  messaging_.receiver().drop_unexpected(receive_.context, client_, any_tag);
  for (ServedCall& call : calls_) {
    interrupt(call, ErrorCode::cancelled, "the client has disconnected");
  }
  if (!server_->is_finished) {
    server_->queue->push(identity_);
  }
}

}  // namespace antiphon
