#include "actors/rank/diagnostics/timeout_probes.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace antiphon {

TimeoutProbe::~TimeoutProbe() {
  owner.by_id_.erase(request.probe);
  if (const auto shared = owner.of_queue_.find(request.context);
      shared != owner.of_queue_.end() && shared->second.expired()) {
    owner.of_queue_.erase(shared);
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
  } else if (operation.kind != OperationKind::next_lost_rank) {
    operation.members->for_each_peer(Audience::all, ask);
  }
  std::ranges::sort(asked, {}, &StatusReply::peer);
  return asked;
}

void TimeoutProbes::start(Operation& operation) {
  const auto* const collective = as<CollectiveOperation>(operation);
  const auto* const shrink = as<ShrinkOperation>(operation);
  const StatusHeader request{.probe = ++started_,
                             .context = shrink != nullptr ? shrink->consensus : operation.context,
                             .base_context = operation.base_context,
                             .number = collective != nullptr ? collective->number : 0};
  const TimePoint now = state_.now();
  if (const auto shared = of_queue_.find(request.context);
      collective != nullptr && shared != of_queue_.end()) {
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
  if (collective != nullptr) {
    of_queue_[request.context] = operation.probe;
  }
  for (const StatusReply& asked : operation.probe->replies) {
    state_.peers.send_frame(asked.peer, request);
  }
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
