#include "actors/rank/diagnostics/timeout_probes.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace antiphon {
namespace {

std::optional<TimeoutProbe::Topic> topic_of(Operation& operation) noexcept {
  if (const auto* const send = as<SendOperation>(operation)) {
    return {{operation.context, send->to}};
  }
  if (const auto* const receive = as<ReceiveOperation>(operation);
      receive != nullptr && receive->has_one_sender()) {
    return {{operation.context, receive->from.ranks().front()}};
  }
  if (operation.kind == OperationKind::collective) {
    return {{operation.context, std::nullopt}};
  }
  return std::nullopt;
}

}  // namespace

TimeoutProbe::~TimeoutProbe() {
  owner.by_id_.erase(request.probe);
  if (const auto shared = topic ? owner.by_topic_.find(*topic) : owner.by_topic_.end();
      shared != owner.by_topic_.end() && shared->second.expired()) {
    owner.by_topic_.erase(shared);
  }
}

std::vector<StatusReply> TimeoutProbes::peers_to_ask(Operation& operation) const {
  std::vector<StatusReply> asked;
  const auto ask = [&](PeerId peer) {
    if (peer != state_.peers.own_id() && state_.peers.departure_of(peer) == nullptr) {
      asked.push_back({peer});
    }
  };
  if (const auto* send = as<SendOperation>(operation)) {
    ask(send->to);
  } else if (const auto* receive = as<ReceiveOperation>(operation)) {
    std::ranges::for_each(receive->from.ranks(), ask);
  } else if (operation.kind == OperationKind::collective ||
             operation.kind == OperationKind::join_job || as_consensus(operation) != nullptr) {
    operation.members->for_each_peer(Audience::all, ask);
  }
  std::ranges::sort(asked, {}, &StatusReply::peer);
  return asked;
}

void TimeoutProbes::start(Operation& operation) {
  const auto* const collective = as<CollectiveOperation>(operation);
  const auto* const consensus = as_consensus(operation);
  StatusHeader request{.probe = ++started_,
                       .context = operation.context,
                       .base_context = operation.base_context,
                       .number = collective != nullptr ? collective->number : 0};
  if (consensus != nullptr) {
    request.context = consensus_sequence(operation.context, consensus->topic);
    request.number = consensus->number;
  }
  const TimePoint now = state_.now();
  const auto topic = topic_of(operation);
  if (const auto shared = topic ? by_topic_.find(*topic) : by_topic_.end();
      shared != by_topic_.end()) {
    // Unless it is older than the time that this operation has left.
    if (auto earlier = shared->second.lock(); earlier->request.number <= request.number &&
                                              now - earlier->sent <= operation.deadline - now) {
      operation.probe = std::move(earlier);
      return;
    }
  }

  operation.probe = std::make_shared<TimeoutProbe>(*this, request, now);
  operation.probe->replies = peers_to_ask(operation);
  by_id_.try_emplace(request.probe, operation.probe.get());
  if (topic) {
    operation.probe->topic = topic;
    by_topic_[*topic] = operation.probe;
  }
  for (StatusReply& asked : operation.probe->replies) {
    asked.frames_before = state_.peers.connect(asked.peer).frames_heard;
    state_.peers.send_frame(asked.peer, request);
  }
}

std::vector<StatusReply> TimeoutProbes::replies_for(const Operation& operation) const {
  if (!operation.probe) {
    return {};
  }
  // This rank may have been too busy to send the probe in time.
  const bool was_in_time = state_.now() - operation.probe->sent >=
                           probe_lead(operation.deadline - operation.started) / 2;
  std::vector<StatusReply> replies = operation.probe->replies;
  std::erase_if(replies, [&](const StatusReply& reply) {
    return reply.status == OperationStatus::no_reply &&
           (!was_in_time || state_.peers.find(reply.peer)->frames_heard != reply.frames_before);
  });
  return replies;
}

void TimeoutProbes::reply(PeerId peer, StatusHeader request, const StatusReply& status) {
  request.kind = FrameKind::status_reply;
  request.status = status.status;
  const Bytes last_call = text_bytes(status.last_call);
  std::vector<std::byte> body;
  append(body, object_bytes(static_cast<std::uint16_t>(last_call.size())));
  append(body, last_call);
  if (status.failure) {
    append(body, *status.failure);
  }
  state_.peers.send_frame(peer, request, body);
}

void TimeoutProbes::on_reply(PeerId peer, const Frame& frame) {
  const auto header = header_of<StatusHeader>(frame);
  const auto found = by_id_.find(header.probe);
  if (found == by_id_.end()) {
    return;  // Its operations have ended.
  }
  std::vector<StatusReply>& replies = found->second->replies;
  const auto reply = std::ranges::lower_bound(replies, peer, {}, &StatusReply::peer);
  expect(reply != replies.end() && reply->peer == peer &&
             reply->status == OperationStatus::no_reply &&
             header.status != OperationStatus::no_reply,
         "it sent a status reply that was not requested");
  Bytes body = frame.body;
  const auto length = take<std::uint16_t>(body);
  reply->last_call = text_of(take_bytes(body, length));
  if (header.status == OperationStatus::failed) {
    reply->failure = error_of(body);
  }
  reply->status = header.status;
}

}  // namespace antiphon
