#include <antiphon/group.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "actors/api/receives.hpp"

#include <utility>

namespace antiphon {
namespace {

/// What a receive from `no_rank` gives.
template <class T>
T nothing_received(Tag tag) {
  if constexpr (std::same_as<T, Message>) {
    return Message(no_rank, tag, {});
  } else {
    T status;
    static_cast<Status&>(status) = {no_rank, tag, 0};
    return status;
  }
}

template <class T>
Future<T> start_receive(const Group& group, const char* name, const std::optional<Buffer>& data,
                        const SourceFilter& from, TagFilter tag, const CallOptions& options,
                        ReceiveMode mode = ReceiveMode::take) {
  return detail::Call::start<ReceiveOperation, T>(
      group, name, options, [&](ReceiveOperation& receive) {
        if (data) {
          add_buffer(receive, "data", *data);
        }
        if (!set_pattern(receive, from, tag)) {
          store_value(receive, nothing_received<T>(tag.tag().value_or(Tag{})));
          receive.is_finished = true;
          return;
        }
        receive.buffer = data;
        receive.mode = mode;
        // A server may rightly wait for its next request for ever.
        if (receive.from.ranks().size() != 1) {
          receive.timeout = options.timeout.value_or(no_timeout);
        }
      });
}

void fill_send(SendOperation& send, std::span<const ConstBuffer> parts, int to, Tag tag) {
  if (to != no_rank) {
    check_rank("to", to, send.members->size());
  }
  if (parts.empty() || parts.size() > Parts::max_count) {
    refuse_argument("`parts` has {} parts; a message has 1 to {}", parts.size(), Parts::max_count);
  }
  for (const ConstBuffer& part : parts) {
    add_buffer(send, parts.size() == 1 ? "data" : "parts", part);
    send.bytes += part.size_bytes();
  }
  send.set_parts(parts);
  send.is_finished = to == no_rank;
  send.to = to == no_rank ? to : send.members->peer(to);
  send.tag = tag;
}

void check_batch(const Batch& batch, const Members& members) {
  Region read;
  Region written;
  for (const Batch::Send& send : batch.sends()) {
    check_buffer("data", send.data);
    if (send.to != no_rank) {
      check_rank("to", send.to, members.size());
      read.append(Region(send.data));
    }
  }
  for (const Batch::Receive& receive : batch.receives()) {
    check_buffer("data", receive.data);
    if (checked_sources(receive.from, members)) {
      written.append(Region(receive.data));
    }
  }
  if (written.overlaps_itself() || written.overlaps(read)) {
    refuse_argument("the `data` of a receive overlaps other data of `batch`");
  }
}

/// The result of a batch whose `parts` have completed. Its `receives` come first.
std::vector<Status> statuses_of(const detail::Continuation::Inputs& parts, std::size_t receives) {
  detail::throw_first_failure(parts);
  std::vector<Status> statuses(receives);
  std::ranges::transform(std::span(parts).first(receives), statuses.begin(), [](const auto& state) {
    return static_cast<detail::ValueState<Status>&>(*state).take();
  });
  return statuses;
}

}  // namespace

Future<void> Group::send_parts(std::span<const ConstBuffer> parts, int to, Tag tag,
                               const CallOptions& options) const {
  return detail::Call::start<SendOperation, void>(
      *this, "send", options, [&](SendOperation& send) { fill_send(send, parts, to, tag); });
}

Future<void> Group::send(Parts parts, int to, Tag tag, const CallOptions& options) const {
  if (!parts.owns_data()) {
    return send_parts(parts.buffers(), to, tag, options);
  }
  const auto owned = std::make_shared<const Parts>(std::move(parts));
  Future<void> sent = send_parts(owned->buffers(), to, tag, options);
  const auto state = detail::Access::state(sent);
  try {
    return state->ready() ? std::move(sent) : sent.then([owned] {});
  } catch (const std::bad_alloc&) {
    detail::State::cancel_and_wait(state);  // Its data is about to be freed.
    throw;
  }
}

Future<Status> Group::recv(const Buffer& data, const SourceFilter& from, TagFilter tag,
                           const CallOptions& options) const {
  return start_receive<Status>(*this, "recv", data, from, tag, options);
}

Future<Message> Group::recv_message(const SourceFilter& from, TagFilter tag,
                                    const CallOptions& options) const {
  return start_receive<Message>(*this, "recv_message", std::nullopt, from, tag, options);
}

Future<Envelope> Group::probe(const SourceFilter& from, TagFilter tag,
                              const CallOptions& options) const {
  return start_receive<Envelope>(*this, "probe", std::nullopt, from, tag, options,
                                 ReceiveMode::probe);
}

Future<Envelope> Group::discard(const SourceFilter& from, TagFilter tag,
                                const CallOptions& options) const {
  return start_receive<Envelope>(*this, "discard", std::nullopt, from, tag, options,
                                 ReceiveMode::discard);
}

Future<std::vector<Status>> Group::batch_send_recv(const Batch& batch,
                                                   const CallOptions& options) const {
  try {
    named("batch_send_recv", [&] { check_batch(batch, *members_); });
  } catch (const Error& error) {
    return make_failed_future<std::vector<Status>>(error);
  }
  // A receive without a limit could hide the failure of another part for ever.
  CallOptions limits = options;
  limits.timeout = detail::Call::timeout_for(*this, options);
  detail::Continuation::Inputs all;
  all.reserve(batch.receives().size() + batch.sends().size());
  try {
    for (const Batch::Receive& each : batch.receives()) {
      all.push_back(detail::Access::state(recv(each.data, each.from, each.tag, limits)));
    }
    for (const Batch::Send& each : batch.sends()) {
      all.push_back(detail::Access::state(send(each.data, each.to, each.tag, limits)));
    }
    return detail::after(
        all, detail::Continuation::Trigger::all, {},
        [all, count = batch.receives().size()] { return statuses_of(all, count); });
  } catch (const std::bad_alloc&) {
    // The caller unwinds, and may free the buffers of the parts that have begun.
    std::ranges::for_each(all, &detail::State::cancel_and_wait);
    throw;
  }
}

}  // namespace antiphon
