#include <antiphon/group.hpp>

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
Future<T> start_receive(const Group& group, const char* name, const Buffer* data,
                        const SourceFilter& from, TagFilter tag, const CallOptions& options,
                        ReceiveMode mode = ReceiveMode::take) {
  return detail::Call::start<ReceiveOperation, T>(
      group, name, options, [&](ReceiveOperation& receive) {
        if (data != nullptr) {
          add_buffer(receive, "data", *data);
          receive.buffer.emplace(*data);
        }
        if (!set_pattern(receive, from, tag)) {
          store_value(receive, nothing_received<T>(tag.tag().value_or(Tag{})));
          receive.is_finished = true;
          return;
        }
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
  return start_receive<Status>(*this, "recv", &data, from, tag, options);
}

Future<Message> Group::recv_message(const SourceFilter& from, TagFilter tag,
                                    const CallOptions& options) const {
  return start_receive<Message>(*this, "recv_message", nullptr, from, tag, options);
}

Future<Envelope> Group::probe(const SourceFilter& from, TagFilter tag,
                              const CallOptions& options) const {
  return start_receive<Envelope>(*this, "probe", nullptr, from, tag, options, ReceiveMode::probe);
}

Future<Envelope> Group::discard(const SourceFilter& from, TagFilter tag,
                                const CallOptions& options) const {
  return start_receive<Envelope>(*this, "discard", nullptr, from, tag, options,
                                 ReceiveMode::discard);
}

}  // namespace antiphon
