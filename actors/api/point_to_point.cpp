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
                        Purpose purpose = Purpose::take) {
  return detail::Call::start<ReceiveOperation, T>(
      group, name, options, [&](ReceiveOperation& receive) {
        if (data) {
          admit(receive, "data", *data);
        }
        if (!aim(receive, from, tag)) {
          store_value(receive, nothing_received<T>(tag.tag().value_or(Tag{})));
          receive.answered = true;
          return;
        }
        receive.buffer = data;
        receive.purpose = purpose;
        // A server may rightly wait for its next request for ever.
        if (receive.from.ranks().size() != 1) {
          receive.timeout = options.timeout.value_or(no_timeout);
        }
      });
}

void fill_send(SendOperation& send, std::span<const ConstBuffer> parts, int to, Tag tag) {
  if (to != no_rank) {
    check_rank("to", to, send.team->size());
  }
  if (parts.empty() || parts.size() > Parts::max_count) {
    refuse_argument("`parts` has {} parts; a message has 1 to {}", parts.size(), Parts::max_count);
  }
  for (const ConstBuffer& part : parts) {
    admit(send, parts.size() == 1 ? "data" : "parts", part);
    send.bytes += part.size_bytes();
  }
  send.set_parts(parts);
  send.answered = to == no_rank;
  send.to = to == no_rank ? to : send.team->peer(to);
  send.tag = tag;
}

/// Whether `data` is valid, and can travel with its envelope just as it lies.
bool fits_postcard(const ConstBuffer& data, std::size_t inline_bytes) noexcept {
  return data.count() <= inline_bytes && data.size_bytes() <= inline_bytes &&
         data.size_bytes() > 0 && data.data() != nullptr && data.stride() == 1 &&
         data.width() == 1 && data.device().type == DeviceType::cpu;
}

void check_batch(const Batch& batch, const Members& team) {
  Region read;
  Region written;
  for (const Batch::Send& send : batch.sends()) {
    check_buffer("data", send.data);
    if (send.to != no_rank) {
      check_rank("to", send.to, team.size());
      read.append(Region(send.data));
    }
  }
  for (const Batch::Receive& receive : batch.receives()) {
    check_buffer("data", receive.data);
    if (checked_sources(receive.from, team)) {
      written.append(Region(receive.data));
    }
  }
  if (written.overlaps_itself() || written.overlaps(read)) {
    refuse_argument("the `data` of a receive overlaps other data of `batch`");
  }
}

}  // namespace

Future<void> Group::send_parts(std::span<const ConstBuffer> parts, int to, Tag tag,
                               const CallOptions& options) const {
  // A small send that nothing holds up needs no message, which would cost more than all the rest.
  const bool is_postcard =
      parts.size() == 1 && fits_postcard(parts.front(), runtime_->settings().eager_limit());
  const bool may_begin = to >= 0 && to < members_->size() && !options.stop_token.stop_requested() &&
                         !detail::Call::is_overdue(*this, options);
  if (is_postcard && may_begin &&
      runtime_->send_at_once(
          {members_->peer(to),
           envelope_of(FrameKind::postcards, context_, base_context_, tag, parts),
           bytes_of(parts.front()), to, &key_, &name_})) {
    return detail::Access::make(success_);
  }
  return detail::Call::start<SendOperation, void>(
      *this, "send", options, [&](SendOperation& send) { fill_send(send, parts, to, tag); });
}

Future<void> Group::send(Parts parts, int to, Tag tag, const CallOptions& options) const {
  if (!parts.owns_data()) {
    return send_parts(parts.buffers(), to, tag, options);
  }
  const auto owned = std::make_shared<const Parts>(std::move(parts));
  Future<void> sent = send_parts(owned->buffers(), to, tag, options);
  return detail::Access::state(sent)->ready() ? std::move(sent)
                                              : insist([&] { return sent.then([owned] {}); });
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
  return start_receive<Envelope>(*this, "probe", std::nullopt, from, tag, options, Purpose::probe);
}

Future<Envelope> Group::discard(const SourceFilter& from, TagFilter tag,
                                const CallOptions& options) const {
  return start_receive<Envelope>(*this, "discard", std::nullopt, from, tag, options,
                                 Purpose::discard);
}

Future<std::vector<Status>> Group::batch_send_recv(const Batch& batch,
                                                   const CallOptions& options) const {
  try {
    named("batch_send_recv", [&] { check_batch(batch, *members_); });
  } catch (const Error& error) {
    return make_failed_future<std::vector<Status>>(error);
  }
  // A receive without a limit could keep the failure of another part from ever showing.
  CallOptions limits = options;
  limits.timeout = detail::Call::timeout_for(*this, options);
  detail::Continuation::Inputs all;

  all.reserve(batch.receives().size() + batch.sends().size());
  // Once a part has begun, its buffer is in use, and nothing may be thrown.
  for (const Batch::Receive& each : batch.receives()) {
    all.push_back(detail::Access::state(
        insist([&] { return recv(each.data, each.from, each.tag, limits); })));
  }
  for (const Batch::Send& each : batch.sends()) {
    all.push_back(
        detail::Access::state(insist([&] { return send(each.data, each.to, each.tag, limits); })));
  }
  return insist([&] {
    return detail::after(
        all, detail::Continuation::Trigger::all, {}, [all, count = batch.receives().size()] {
          detail::throw_first_cause(all);
          std::vector<Status> statuses(count);
          std::ranges::transform(std::span(all).first(count), statuses.begin(),
                                 [](const auto& state) {
                                   return static_cast<detail::ValueState<Status>&>(*state).take();
                                 });
          return statuses;
        });
  });
}

}  // namespace antiphon
