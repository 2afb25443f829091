#include "actors/rank/rpc/calls.hpp"

#include "actors/protocol/method_text.hpp"

#include <fmt/format.h>

namespace antiphon {
namespace {

// The delay before an attempt to connect doubles between these, until a server has answered a call.
constexpr std::chrono::milliseconds first_retry_delay{5};
constexpr std::chrono::milliseconds longest_retry_delay{250};

/// "the call of method 3 to rank 1"
std::string describe_call(const CallOperation& call) {
  return fmt::format("the call{} to {}", of_method(call.header.method), call.channel->server_name);
}

/// The server's rank, if it has one.
std::vector<int> ranks_of_server(const ChannelOperation& channel) {
  return channel.connect ? std::vector<int>()
                         : std::vector{channel.members->rank_of(channel.server.value_or(0))};
}

std::size_t reply_bytes_of(CallOperation& call) noexcept {
  if (call.reply.buffer) {
    return stored_value<Status>(call).count * call.reply.buffer->type().size();
  }
  return total_bytes(stored_value<Message>(call).parts());
}

}  // namespace

// Channels.

void Calls::open(ChannelOperation& channel) {
  channels_.insert(&channel);
  if (!channel.server) {
    connect(channel);
  }
}

void Calls::close(ChannelOperation& channel) {
  channel.is_closing = true;
  if (!channel.calls.empty()) {
    return;
  }
  if (channel.server && by_service_peer_.erase(*channel.server) > 0) {
    service_peers_.disconnect(state_.peers.connect(*channel.server),
                              {ErrorCode::cancelled, "is no longer needed"});
  }
  channel.set_connected(false);
  channels_.erase(&channel);
  state_.requests.succeed(channel);
}

void Calls::connect(ChannelOperation& channel) {
  if (!std::exchange(channel.is_connecting, true)) {
    channel.connect(share(channel), channel.retry_delay);
    channel.retry_delay =
        std::clamp<Duration>(2 * channel.retry_delay, first_retry_delay, longest_retry_delay);
  }
}

void Calls::on_connected(ChannelOperation& channel, Peer& server,
                         const ServiceConnection& connection) {
  channel.is_connecting = false;
  channel.connect_failure.clear();
  channel.server = server.id;
  by_service_peer_.try_emplace(server.id, &channel);

  const bool has_restarted = channel.server_id && channel.server_id != connection.server_id;
  channel.server_id = connection.server_id;
  channel.set_status({.is_connected = true,
                      .restarts = channel.status().restarts + (has_restarted ? 1 : 0),
                      .transport = connection.shares_memory ? "shm" : "tcp"});
  for (CallOperation& call : channel.calls) {
    if (call.pending_children == 0) {
      send_request(call, server.id);
    }
  }
}

void Calls::on_connect_failed(ChannelOperation& channel, const Error& error) {
  channel.is_connecting = false;
  channel.connect_failure = error.reason();
  const bool may_succeed_later = error.code() == ErrorCode::peer_lost;
  if (may_succeed_later && channel.waits_for_server) {
    if (!channel.calls.empty()) {
      connect(channel);
    }
    return;
  }
  const Error refusal = failure(
      error.code(), fmt::format("cannot connect to {}: {}", channel.server_name, error.reason()));
  for (auto next = channel.calls.begin(); next != channel.calls.end();) {
    if (CallOperation& call = *next++; call.pending_children == 0) {
      finish(call, &refusal);
    }
  }
}

void Calls::on_peer_gone(const Peer& server) {
  const auto entry = by_service_peer_.extract(server.id);
  if (!entry) {
    return;
  }
  ChannelOperation& channel = *entry.mapped();
  channel.server.reset();
  channel.set_connected(false);

  const Departure& departure = server.departure.value();
  const Error error = failure(departure.code, channel.server_name + " " + departure.what_happened);
  for (CallOperation& call : channel.calls) {
    call.has_lost_link = true;
    // A reply that has arrived whole may still be on its way to a GPU.
    if (call.pending_children > 0 && (call.reply.is_finished || !call.reply.message)) {
      fail(call, error);
    }
  }
}

// Calls.

void Calls::post(CallOperation& call) {
  ChannelOperation& channel = *call.channel;
  const TimePoint now = state_.now();
  call.deadline = std::min(call.deadline, call.timeout.after(now));
  call.counted =
      channel.counters.start(call.header.method, channel.server_entry, call.request_bytes, now);
  channel.calls.push_back(call);
  channel.server ? send_request(call, *channel.server) : connect(channel);
}

void Calls::send_request(CallOperation& call, PeerId server) {
  const auto nanoseconds = [](Duration time) {
    return std::min(static_cast<std::uint64_t>(std::max(time, Duration()).count()),
                    RequestHeader::max_time_ns);
  };
  const TimePoint now = call.is_timed ? state_.now() : call.counted.start;
  call.header.clock_epoch = clock_epoch_;
  call.header.sent_ns = nanoseconds(now.time_since_epoch());
  call.header.timeout_ns = nanoseconds(call.deadline - now);
  call.has_lost_link = false;
  call.pending_children = 2;

  const Tag id{++calls_sent_};
  ReceiveOperation& reply = call.reply;
  reply.members = call.members;
  reply.context = reply_context(call.context);
  reply.from = server;
  reply.tag = id;
  messaging_.post(reply, call, call.completion.state);

  SendOperation& request = call.request;
  request.members = call.members;
  request.context = request_context(call.context);
  request.base_context = call.base_context;
  request.to = server;
  request.tag = id;
  request.parts = call.parts.buffers();
  if (request.gpu) {
    request.gpu->downloaded.clear();  // An earlier attempt may have filled it.
  }
  messaging_.post(request, call, call.completion.state);
}

void Calls::interrupt(CallOperation& call, const Interruption& why) {
  const ChannelOperation& channel = *call.channel;
  std::string stage = "while waiting for the reply";
  if (call.pending_children == 0) {
    stage = "while connecting" +
            (channel.connect_failure.empty() ? "" : ": " + channel.connect_failure);
  } else if (!call.request.may_arrive) {
    stage = "while waiting for the server to take the request";
  }
  const Error error = why.fixed_error.value_or(
      failure(why.code, fmt::format("{} {} {}", describe_call(call), why.what_happened, stage),
              ranks_of_server(channel)));
  call.is_interrupted = true;
  call.pending_children == 0 ? finish(call, &error) : fail(call, error);
}

void Calls::fail(CallOperation& call, const Error& error) {
  if (call.error) {
    return messaging_.interrupt(call.reply, error);
  }
  call.error = error;
  const bool awaits_answer = !call.reply.is_finished && !call.reply.cannot_fail;
  messaging_.interrupt(call.request, error);
  messaging_.interrupt(call.reply, error);
  if (awaits_answer && call.request.may_arrive && !call.has_lost_link) {
    state_.peers.send_control(call.request.to, FrameKind::call_cancelled, call.context,
                              call.request.tag.value);
  }
}

void Calls::on_call_ended(PeerId server, const Frame& frame) {
  const auto header = header_of<ControlHeader>(frame);
  const auto error =
      frame.body.empty() ? std::nullopt : std::optional(decode_call_failure(frame.body));
  ReceiveOperation* const reply =
      messaging_.receiver().unpost_reply(reply_context(header.subject), server, Tag{header.value});
  if (reply == nullptr) {
    return;  // The call has ended already.
  }
  auto& call = static_cast<CallOperation&>(*reply->parent);
  call.channel->retry_delay = {};
  if (!error) {
    const Status status{reply->members->rank_of(server), Tag{header.value}, 0};
    reply->buffer ? store_value(call, status)
                  : store_value(call, Message(status.source, status.tag, {}));
    state_.requests.succeed(*reply);
    return;
  }

  const bool is_handlers = error->outcome() == CallOutcome::handler_failed;
  if (!is_handlers && error->code() == ErrorCode::timeout && state_.now() < call.deadline) {
    ++clock_epoch_;  // This clock has stood still for a while, as in a suspended machine.
  }
  const Error named =
      is_handlers ? *error
                  : Error(error->code(), "",
                          fmt::format("{} failed: {}", describe_call(call), error->reason()),
                          ranks_of_server(*call.channel), error->outcome());
  state_.requests.fail(*reply, named);
  fail(call, named);
}

void Calls::on_child_ended(CallOperation& call, Operation& child) {
  if (const auto error = take_failure(child)) {
    if (!call.error) {
      fail(call, error_of_child(call, child, *error));
    }
  } else if (&child == &call.reply) {
    call.has_reply = true;
  }
  if (--call.pending_children == 0) {
    finish_or_retry(call);
  }
}

// The children's own errors speak of messages and tags.
Error Calls::error_of_child(const CallOperation& call, const Operation& child,
                            const Error& error) const {
  const ChannelOperation& channel = *call.channel;
  const Departure* const departure =
      channel.connect ? nullptr : state_.peers.departure_of(call.request.to);
  if (departure != nullptr && departure->code == error.code()) {
    return departure->error_in(*call.members, call.request.to);
  }
  // The server may have given up its reply at the deadline, just before this rank's timer expired.
  if (state_.now() >= call.deadline && error.code() == ErrorCode::cancelled) {
    return failure(ErrorCode::timeout,
                   describe_call(call) + " timed out while its reply was arriving",
                   ranks_of_server(channel));
  }
  std::string reason = error.reason();
  if (&child == &call.request && error.code() == ErrorCode::resource_exhausted) {
    reason = fmt::format(
        "the request has {} bytes, which is more than the server's `max_request_bytes` or its free "
        "memory",
        call.request_bytes);
  } else if (&child == &call.reply && error.code() == ErrorCode::cancelled) {
    reason = "the server stopped sending the reply";
  }
  return failure(error.code(), fmt::format("{} failed: {}", describe_call(call), reason),
                 ranks_of_server(channel));
}

void Calls::finish_or_retry(CallOperation& call) {
  ChannelOperation& channel = *call.channel;
  if (call.has_reply) {
    channel.retry_delay = {};
    return finish(call, nullptr);
  }
  const Error error = std::exchange(call.error, std::nullopt).value();
  const bool is_retried = call.has_lost_link && !call.is_interrupted && !error.outcome() &&
                          channel.waits_for_server &&
                          call.outcome_of(error) == CallOutcome::not_executed;
  if (!is_retried) {
    return finish(call, &error);
  }
  call.request.may_arrive = false;
  channel.server ? send_request(call, *channel.server) : connect(channel);
}

void Calls::finish(CallOperation& call, const Error* error) {
  ChannelOperation& channel = *call.channel;
  call.in_channel.unlink();
  if (error == nullptr) {
    channel.counters.end(call.counted, std::nullopt, reply_bytes_of(call), state_.now());
    state_.requests.succeed(call);
  } else {
    channel.counters.end(call.counted, call.outcome_of(*error), 0, state_.now());
    state_.requests.fail(call, *error);
  }
  if (channel.is_closing) {
    close(channel);
  }
}

void Calls::halt(const Error& cause) noexcept {
  for (ChannelOperation* const channel : channels_) {
    for (const CallOperation& call : channel->calls) {
      channel->counters.end(call.counted, call.outcome_of(cause), 0, state_.now());
    }
    channel->calls.clear();
    channel->set_connected(false);
  }
  channels_.clear();
}

}  // namespace antiphon
