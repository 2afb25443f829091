#include "actors/rank/matching/active_receives.hpp"

#include "actors/rank/matching/receiver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <vector>

namespace antiphon {
namespace {

/// A receive that accepts several senders gives up a message that has not moved for this long, if
/// another sender is waiting. The time doubles with each preemption of the same sender, so a sender
/// on a slow link still gets through.
constexpr std::chrono::milliseconds stall_timeout{10};
constexpr int max_stall_doublings = 10;

}  // namespace

void ActiveReceives::start(const std::shared_ptr<ActiveReceive>& active) {
  const auto header = header_of<EnvelopeHeader>(active->envelope.frame());
  const MessageId id = header.kind == FrameKind::eager ? MessageId(eager_source, ++eager_ids_)
                                                       : MessageId(active->key.source, header.id);
  active->was_preposted = std::exchange(active->key.has_just_arrived, false);
  if (id.first == eager_source || !start_launch(id, *active)) {
    start_transfer(id, active);
  }
  active->receive->message = id;
  active_.try_emplace(id, active);
}

void ActiveReceives::start_transfer(MessageId id, const std::shared_ptr<ActiveReceive>& active) {
  ReceiveOperation& receive = *active->receive;
  const auto parts = active->target.parts();
  const bool is_eager = id.first == eager_source;
  message::StartReceive request{
      0, is_eager ? state_.peers.own_id() : id.first, &receive, parts, std::nullopt, active};
  const bool is_speculative =
      active->was_preposted &&
      header_of<EnvelopeHeader>(active->envelope.frame()).flag == EnvelopeHeader::speculative;
  if (is_speculative) {
    const std::optional<ServicePeer>& service = state_.peers.connect(id.first).service;
    request.id =
        speculative_stream(service ? service->name : state_.directory.name_of(id.first), id.second);
  }
  if (Bytes body = active->envelope.frame().body; is_eager) {
    request.eager_data = take_bytes(body, parts.front().size_bytes());
  }
  const TransportAddress transport = state_.peers.connect(request.peer).transport;
  active->transfer = state_.transfers.start(transport, std::move(request),
                                            std::bind_front(&ActiveReceives::on_done, this, id));
  receive.has_lent_buffer = receive.buffer.has_value();
  if (!is_speculative) {
    const bool offers_gpu = receive.gpu && receive.parent == nullptr;
    const std::uint64_t gpu = offers_gpu ? receive.gpu->gpu().identity() : 0;
    reply(id, FrameKind::clear_to_send, active->transfer, offers_gpu ? object_bytes(gpu) : Bytes());
  }
  if (!is_eager && !receive.gpu && !receive.has_one_sender()) {
    schedule_stall_check(*active);
  }
}

bool ActiveReceives::start_launch(MessageId id, ActiveReceive& active) {
  ReceiveOperation& receive = *active.receive;
  Bytes body = active.envelope.frame().body;
  const PeerId own_id = state_.peers.own_id();
  // After an earlier message that was broken off, the GPU may still write the buffer. Only staging
  // can wait for that.
  if (!receive.gpu || body.empty() || id.first == own_id || receive.parent != nullptr ||
      receive.has_lent_buffer || receive.completion.is_guarded()) {
    return false;
  }
  CommunicatorTable& communicators = launches_.communicators();
  const CommunicatorKey& key = communicators.key_for_message(id.first, own_id);
  std::array infos{CommunicatorTable::sender_info(take<std::uint64_t>(body)),
                   communicators.own_info(receive, key)};
  const auto info = CommunicatorTable::agree(key, infos);
  if (!info) {
    return false;
  }
  active.launch = launches_.propose(
      {.info = *info, .operation = active.receive, .count = active.target.parts().front().count()},
      std::bind_front(&ActiveReceives::on_done, this, id));
  active.launch->set_info(*info);
  infos.back().proposal = active.launch->proposal();
  reply(id, FrameKind::clear_to_launch, 0, object_bytes(infos.back()));
  return true;
}

void ActiveReceives::on_done(MessageId id, const std::optional<Error>& error) {
  const auto active = remove(id);
  ReceiveOperation& receive = *active->receive;
  if (active->launch && (error || active->launch->info().is_connect_only)) {
    on_launch_undelivered(
        id, active,
        error.value_or(failure(ErrorCode::cancelled, "its sender has cancelled the message")));
  } else if (error) {
    reject(id, receive.members->error_for_others(*error));
    state_.requests.fail(receive, *error);
  } else if (active->target.store_result(receive); id.first == eager_source) {
    state_.requests.succeed(receive);
  } else {
    preemptions_.erase(id.first);
    state_.acknowledge_and_succeed(receive, id.first, id.second, active->was_preposted);
  }
}

void ActiveReceives::on_launch_undelivered(MessageId id,
                                           const std::shared_ptr<ActiveReceive>& active,
                                           const Error& error) {
  ReceiveOperation& receive = *active->receive;
  const auto launch = std::exchange(active->launch, nullptr);
  if (launch->is_interrupted()) {
    rewind(id, *active, error);
    return;
  }
  // If it is the sender that has given up, it is about to say so.
  if (launch->failure_origin() == Launch::Origin::elsewhere && !active->is_sender_gone &&
      receive.gpu->restart()) {
    start(active);
    return;
  }
  reject(id, error);
  const Error own =
      launch->message_error(error, active->key.tag, receive.members->rank_of(id.first));
  launch->failure_origin() == Launch::Origin::own_gpu ? state_.requests.fail(receive, own)
                                                      : receiver_.on_message_aborted(receive, own);
}

void ActiveReceives::rewind(MessageId id, const ActiveReceive& active, const Error& error) {
  reply(id, FrameKind::rewind);
  state_.requests.fail(*active.receive, error);
  if (!active.is_sender_gone) {
    receiver_.on_unmatched(active);
  }
}

void ActiveReceives::interrupt(ReceiveOperation& receive, const Interruption& why) {
  const MessageId id = receive.message.value();
  const ActiveReceive& active = *active_.at(id);
  const int rank = receive.members->rank_of(active.key.source);
  const Error error =
      why.error(fmt::format("{} while the message with tag {} from rank {} was arriving",
                            why.what_happened, active.key.tag.value, rank),
                {rank}, *receive.members);
  if (active.launch) {
    active.launch->interrupt(error);
  } else {
    rewind(id, *remove(id), error);
  }
}

void ActiveReceives::schedule_stall_check(ActiveReceive& active) {
  const auto earlier = preemptions_.find(active.key.source);
  const int doublings =
      earlier != preemptions_.end() ? std::min(earlier->second, max_stall_doublings) : 0;
  const TimePoint due = state_.now() + (stall_timeout * (1 << doublings));
  // Rounded up, so that many receives share one alarm.
  active.next_stall_check = due + (stall_timeout - (due.time_since_epoch() % stall_timeout));
  state_.set_alarm(active.next_stall_check);
}

void ActiveReceives::on_alarm() {
  const TimePoint now = state_.now();
  for (const auto& [id, active] : active_) {
    if (active->next_stall_check <= now) {
      state_.transfers.check(active->transfer,
                             std::bind_front(&ActiveReceives::on_stalled, this, id));
      schedule_stall_check(*active);
    }
    state_.set_alarm(active->next_stall_check);
  }
}

void ActiveReceives::on_stalled(MessageId id) {
  if (receiver_.has_other_message(*active_.at(id))) {
    ++preemptions_[id.first];
    const auto active = remove(id);
    reply(id, FrameKind::rewind);
    receiver_.on_preempted(*active);
  }
}

void ActiveReceives::on_withdraw(MessageId id) {
  if (!contains(id)) {
    return;
  }
  // A launch that both ends have begun hears of the withdrawal by itself, or has completed.
  if (ActiveReceive& begun = *active_.at(id); begun.launch && begun.launch->is_committed()) {
    begun.is_sender_gone = true;
    return;
  }
  const auto active = remove(id);
  ReceiveOperation& receive = *active->receive;
  const int rank = receive.members->rank_of(id.first);
  const Error error = failure(
      ErrorCode::cancelled,
      fmt::format("rank {} stopped sending the message with tag {} that this receive had matched",
                  rank, active->key.tag.value),
      {rank});
  const bool is_interrupted = active->launch && active->launch->is_interrupted();
  is_interrupted ? state_.requests.fail(receive, error)
                 : receiver_.on_message_aborted(receive, error);
}

void ActiveReceives::on_peer_gone(PeerId source) {
  preemptions_.erase(source);
  std::vector<MessageId> ids;
  for (const auto& [id, active] : entries_from(active_, source)) {
    active->is_sender_gone = true;
    if (!active->launch) {  // A launch fails by itself.
      ids.push_back(id);
    }
  }
  for (const MessageId& id : ids) {
    const auto receive = remove(id)->receive;
    receiver_.on_message_aborted(*receive, state_.peers.departure_error(*receive->members, source));
  }
}

void ActiveReceives::reject(MessageId id, const Error& error) {
  reply(id, FrameKind::reject, static_cast<std::uint64_t>(error.code()),
        text_bytes(error.reason()));
}

void ActiveReceives::reply(MessageId id, FrameKind kind, std::uint64_t value, Bytes body) {
  if (id.first != eager_source) {
    state_.peers.send_control(id.first, kind, id.second, value, body);
  }
}

std::shared_ptr<ActiveReceive> ActiveReceives::remove(MessageId id) {
  auto active = std::move(active_.extract(id).mapped());
  active->launch ? active->launch->abandon() : state_.transfers.cancel(active->transfer);
  return active;
}

}  // namespace antiphon
