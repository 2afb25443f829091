#include "actors/rank/matching/receiver.hpp"

#include <antiphon/parts.hpp>

#include "actors/operations/message_batch.hpp"
#include "actors/protocol/envelope.hpp"
#include "actors/protocol/rpc.hpp"
#include "actors/rank/matching/receive_errors.hpp"

#include <fmt/format.h>

#include <string>
#include <utility>

namespace antiphon {
namespace {

/// How many dropped groups a rank remembers, to discard the messages that were still on their way.
constexpr std::size_t max_dropped_groups = 256;
/// The unexpected queue keeps the memory of a removed message up to this size, for the next one.
constexpr std::size_t max_spare_bytes = 4 * kibibyte;

bool is_eager(const Frame& envelope) { return header_of<FrameKind>(envelope) == FrameKind::eager; }

/// Whether `receive` is multishot and has taken a message. It then takes only eager ones.
bool has_messages(const ReceiveOperation& receive) noexcept {
  return receive.batch != nullptr && receive.batch->size() > 0;
}

void store_envelope(ReceiveOperation& receive, PeerId source, const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  const Status status{receive.members->rank_of(source), header.tag, header.first_part.count};
  store_value(receive, Envelope{status, header.first_part.type, header.part_count});
}

}  // namespace

Receiver::Receiver(RankState& state, Launches& launches, const Sender& to_self)
    : state_(state),
      to_self_(to_self),
      credit_(state, posted_),
      active_(state, launches, *this),
      dropped_groups_(max_dropped_groups) {}

// Matching a new receive.

void Receiver::post(ReceiveOperation& receive) {
  if (match_unexpected(receive)) {
    return;
  }
  if (const auto error = cannot_be_matched(receive)) {
    end(receive, *error);
    return;
  }
  posted_.add(receive);
  credit_.on_posted(receive);
  // Without a connection, the receive would not hear that a sender has gone.
  if (receive.from.any()) {
    state_.peers.connect_all(*receive.members);
  }
  for (const PeerId source : receive.from.ranks()) {
    state_.peers.connect(source);
  }
}

bool Receiver::match_unexpected(ReceiveOperation& receive) {
  const auto skip = [this](PeerId source) { return is_stalled(source); };
  while (Entry* const entry = unexpected_.find(receive.context, receive.from, receive.tag, skip)) {
    const Frame& frame = entry->item.envelope.frame();
    if (receive.mode == ReceiveMode::probe) {
      store_envelope(receive, entry->key.source, frame);
    }
    if (receive.mode == ReceiveMode::probe || (has_messages(receive) && !is_eager(frame))) {
      state_.requests.succeed(receive);
      return true;
    }
    if (!receive.has_one_sender()) {
      unexpected_.end_turn(*entry, receive.tag);
    }
    const Outcome outcome = deliver(receive, entry->key, frame);
    remove(*entry);
    if (outcome == Outcome::must_unpost ||
        (outcome == Outcome::copied && succeed_unless_multishot_goes_on(receive))) {
      return true;
    }
  }
  return false;
}

// Matching an arriving message.

void Receiver::on_envelope(PeerId source, const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  expect(header.part_count > 0 && header.part_count <= Parts::max_count,
         "a message has no parts, or too many");
  expect(header.kind == FrameKind::eager || (!unexpected_large_.contains({source, header.id}) &&
                                             !active_.contains({source, header.id})),
         "two messages have the same id");
  const MatchKey key{header.context, header.base_context, source, header.tag, ++arrivals_, true};
  if (header.kind != FrameKind::offer) {
    const std::uint64_t cost = envelope_cost(frame.body.size());
    credit_.charge(source, cost);
    match_or_store(key, frame, cost);
    return;
  }
  if (!match_posted(key, frame)) {
    state_.peers.send_control(source, FrameKind::decline, header.id);
  }
  credit_.on_offer_answered(source, key.context, key.tag);
}

void Receiver::match_or_store(const MatchKey& key, const Frame& frame, std::uint64_t cost) {
  if (match_posted(key, frame)) {
    credit_.refund(key.source, cost);
    return;
  }
  if (const auto header = header_of<EnvelopeHeader>(frame);
      header.flag == EnvelopeHeader::speculative && key.has_just_arrived) {
    state_.peers.send_control(key.source, FrameKind::rewind, header.id);
  }
  if (state_.aborted.contains(key.context) || state_.aborted.contains(key.base_context) ||
      is_abandoned(key)) {
    discard(key, frame);
    credit_.refund(key.source, cost);
  } else if (!is_closed_) {
    store(key, frame, cost);
  }
}

bool Receiver::match_posted(const MatchKey& key, const Frame& frame) {
  // An offer is the sender's first held message of its tag, but maybe not its first of any tag.
  const auto header = header_of<EnvelopeHeader>(frame);
  const bool would_overtake =
      header.kind == FrameKind::offer && header.flag != EnvelopeHeader::oldest;
  while (ReceiveOperation* const receive = posted_.first_match(key.context, key.source, key.tag)) {
    if (would_overtake && !receive->tag.tag()) {
      break;
    }
    if (receive->mode == ReceiveMode::probe) {
      store_envelope(*receive, key.source, frame);
    }
    if (receive->mode == ReceiveMode::probe || (has_messages(*receive) && !is_eager(frame))) {
      posted_.remove(*receive);
      state_.requests.succeed(*receive);
      continue;
    }
    const Outcome outcome = deliver(*receive, key, frame);
    if (outcome == Outcome::must_unpost ||
        (outcome == Outcome::copied && succeed_unless_multishot_goes_on(*receive))) {
      posted_.remove(*receive);
    }
    return true;
  }
  return false;
}

// Delivering a matched message.

Receiver::Outcome Receiver::deliver(ReceiveOperation& receive, const MatchKey& key,
                                    const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  const bool is_large = header.kind != FrameKind::eager;
  receive.arrival = key.serial;
  if (receive.mode == ReceiveMode::discard) {
    store_envelope(receive, key.source, frame);
    is_large
        ? state_.acknowledge_and_succeed(receive, key.source, header.id, /*was_preposted=*/false)
        : state_.requests.succeed(receive);
    return Outcome::must_unpost;
  }

  std::optional<Error> error;
  try {
    return deliver_data(receive, key, frame);
  } catch (const Error& thrown) {
    error = thrown;
  } catch (const ProtocolViolation& violation) {
    error = failure(ErrorCode::system, violation.what(), {receive.members->rank_of(key.source)});
  }
  if (is_large) {
    active_.reject({key.source, header.id}, *error);
  }
  if (is_large && receive.is_of_stream()) {
    state_.log.warning("a stream has refused a message: " + error->reason());
    return Outcome::rejected;
  }
  state_.requests.fail(receive, *error);
  return Outcome::must_unpost;
}

Receiver::Outcome Receiver::deliver_data(ReceiveOperation& receive, const MatchKey& key,
                                         const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  Bytes body = frame.body;
  ReceiveTarget target(receive, key.source, header, body,
                       std::min(receive.max_bytes, state_.settings.max_message_bytes));
  // If a transport actor has had the buffer, it may write it until it has handled the cancellation.
  // So a transport actor makes this copy too, and the copy follows the cancellation.
  const bool can_copy_here =
      (!receive.gpu && !receive.has_lent_buffer) || header.first_part.count == 0;
  if (header.kind == FrameKind::eager && can_copy_here) {
    target.copy_from(body);
    target.store_result(receive);
    return Outcome::copied;
  }
  if (header.kind != FrameKind::eager && key.source == state_.peers.own_id() &&
      to_self_.overlaps(header.id, Region(target.parts().front()))) {
    throw failure(ErrorCode::invalid_argument,
                  "the `data` of a send to oneself and of its receive overlap");
  }
  active_.start(std::make_shared<ActiveReceive>(
      ActiveReceive{share(receive), key, StoredFrame(frame), std::move(target)}));
  return Outcome::must_unpost;
}

bool Receiver::succeed_unless_multishot_goes_on(ReceiveOperation& receive) {
  if (receive.batch == nullptr || receive.batch->is_full()) {
    state_.requests.succeed(receive);
    return true;
  }
  if (receive.batch->size() == 1) {
    filling_batches_.push_back(share(receive));
    request_poll(state_.self);
  }
  return false;
}

void Receiver::on_poll() {
  for (const auto& receive : filling_batches_) {
    posted_.remove(*receive);
    state_.requests.succeed(*receive);
  }
  filling_batches_.clear();
  if (awaits_own_messages_) {
    fail_unmatchable();
  }
}

void Receiver::end(ReceiveOperation& receive, const Error& error) {
  posted_.remove(receive);
  has_messages(receive) ? state_.requests.succeed(receive) : state_.requests.fail(receive, error);
}

// The unexpected queue.

void Receiver::store(const MatchKey& key, const Frame& frame, std::uint64_t cost) {
  Entry& entry = unexpected_.add(key);
  entry.key.has_just_arrived = false;
  entry.item.envelope.assign(frame);
  entry.item.cost = cost;
  ++state_.counters.unmatched_messages;
  state_.counters.unmatched_bytes += cost;
  if (!is_eager(frame)) {
    unexpected_large_[{key.source, header_of<EnvelopeHeader>(frame).id}] = &entry;
  }
}

void Receiver::remove(Entry& entry) {
  const PeerId source = entry.key.source;
  const std::uint64_t cost = entry.item.cost;
  const Frame& frame = entry.item.envelope.frame();
  if (!is_eager(frame)) {
    unexpected_large_.erase({source, header_of<EnvelopeHeader>(frame).id});
  }
  if (frame.body.size() > max_spare_bytes) {
    entry.item.envelope = {};
  }
  unexpected_.remove(entry);
  --state_.counters.unmatched_messages;
  state_.counters.unmatched_bytes -= cost;
  credit_.refund(source, cost);
}

bool Receiver::is_abandoned(const MatchKey& key) const noexcept {
  return key.base_context == reply_base_context || dropped_groups_.contains(key.base_context);
}

void Receiver::drop_unexpected(Context context, PeerId source, TagFilter tag) {
  while (Entry* const entry = unexpected_.find(context, source, tag)) {
    remove(*entry);
  }
}

// The sender of a message in an aborted context hears of the abort itself.
void Receiver::discard(const MatchKey& key, const Frame& frame) {
  if (!is_eager(frame) && is_abandoned(key)) {
    active_.reject(
        {key.source, header_of<EnvelopeHeader>(frame).id},
        failure(
            ErrorCode::cancelled,
            fmt::format("the message with tag {} cannot be received: {} no longer has this group",
                        key.tag.value, state_.directory.describe(state_.peers.own_id()))));
  }
}

void Receiver::on_aborted(Context context) {
  while (Entry* const entry = unexpected_.find(context, any_source, any_tag)) {
    remove(*entry);
  }
  while (Entry* const entry = unexpected_.first_of_group(context)) {
    remove(*entry);
  }
}

void Receiver::on_group_dropped(Context context) {
  dropped_groups_.set(context, true);
  while (Entry* const entry = unexpected_.first_of_group(context)) {
    discard(entry->key, entry->item.envelope.frame());
    remove(*entry);
  }
}

// Cancelled or interrupted receives.

void Receiver::interrupt(ReceiveOperation& receive, const Interruption& why) {
  if (receive.message) {
    active_.interrupt(receive, why);
    return;
  }
  std::string reason =
      fmt::format("{} while waiting for {}", why.what_happened, describe_awaited_message(receive));
  if (const Entry* const other = unexpected_.find(receive.context, receive.from, any_tag);
      other != nullptr && why.code == ErrorCode::timeout) {
    reason += fmt::format(", although a message with tag {} from rank {} has arrived",
                          other->key.tag.value, receive.members->rank_of(other->key.source));
  }
  end(receive, why.error(std::move(reason), named_senders(receive), *receive.members));
}

ReceiveOperation* Receiver::unpost_reply(Context context, PeerId source, Tag tag) {
  ReceiveOperation* const receive = posted_.first_match(context, source, tag);
  if (receive == nullptr || receive->parent == nullptr ||
      receive->parent->kind != OperationKind::call) {
    return nullptr;
  }
  posted_.remove(*receive);
  return receive;
}

void Receiver::requeue(const message::Requeue& request) {
  const Frame& frame = request.frame->frame();
  const auto header = header_of<EnvelopeHeader>(frame);
  match_or_store({header.context, header.base_context, request.source, header.tag, request.arrival},
                 frame, 0);
}

void Receiver::on_unmatched(const ActiveReceive& active) {
  const MatchKey& key = active.key;
  if (const Frame& frame = active.envelope.frame();
      header_of<FrameKind>(frame) == FrameKind::offer) {
    credit_.on_offer_answered(key.source, key.context, key.tag);  // Its sender still holds it.
  } else {
    match_or_store(key, frame, 0);
  }
}

// One client that gives up or dies halfway must not end a server's receive.
void Receiver::on_message_aborted(ReceiveOperation& receive, const Error& error) {
  if ((receive.has_one_sender() && receive.mode == ReceiveMode::take) || is_closed_ ||
      (receive.gpu && !receive.gpu->restart())) {
    state_.requests.fail(receive, error);
  } else {
    receive.message.reset();
    post(receive);
  }
}

void Receiver::on_withdraw(PeerId source, std::uint32_t id) {
  if (const auto waiting = unexpected_large_.find({source, id});
      waiting != unexpected_large_.end()) {
    remove(*waiting->second);
  } else {
    active_.on_withdraw({source, id});
  }
}

// Senders that stall. One frozen client must not hold up a server's receive.

bool Receiver::has_other_message(const ActiveReceive& active) const {
  const ReceiveOperation& receive = *active.receive;
  const auto skip = [&](PeerId source) {
    return source == active.key.source || is_stalled(source);
  };
  return !is_closed_ &&
         unexpected_.find(receive.context, receive.from, receive.tag, skip) != nullptr;
}

void Receiver::on_preempted(const ActiveReceive& active) {
  const MatchKey& key = active.key;
  const Frame& frame = active.envelope.frame();
  state_.peers.connect(key.source).is_stalled = true;
  if (header_of<FrameKind>(frame) != FrameKind::offer) {
    store(key, frame, 0);
  }
  active.receive->message.reset();
  posted_.add(*active.receive);
  repost_all();
}

void Receiver::on_resumed(Peer& sender) {
  sender.is_stalled = false;
  repost_all();
}

void Receiver::repost_all() {
  const auto receives = posted_.all();
  posted_.clear();
  for (ReceiveOperation* const receive : receives) {
    post(*receive);
  }
}

// Senders that have gone.

void Receiver::on_peer_gone(Peer& sender) {
  has_stopped_sender_ = true;
  while (!entries_from(unexpected_large_, sender.id).empty()) {
    remove(*entries_from(unexpected_large_, sender.id).front().second);
  }
  if (sender.is_stalled) {
    on_resumed(sender);
  }
  active_.on_peer_gone(sender.id);
  fail_unmatchable();
}

void Receiver::on_service_peer_gone(PeerId sender) {
  drop_unexpected(request_context(service_context), sender, any_tag);
  active_.on_peer_gone(sender);
}

void Receiver::fail_unmatchable() {
  awaits_own_messages_ = false;
  for (ReceiveOperation* const receive : posted_.all()) {
    if (const auto error = cannot_be_matched(*receive)) {
      end(*receive, *error);
    }
  }
}

std::optional<Error> Receiver::cannot_be_matched(const ReceiveOperation& receive) {
  if (!has_stopped_sender_) {
    return std::nullopt;
  }
  auto error = all_senders_gone(state_.peers, receive);
  if (error && receive.from.any() &&
      (state_.peers.has_own_frames_in_flight() ||
       to_self_.holds_back(receive.context, receive.tag))) {
    awaits_own_messages_ = true;
    request_poll(state_.self);
    return std::nullopt;
  }
  return error;
}

void Receiver::close(const Error& error) {
  is_closed_ = true;
  for (ReceiveOperation* const receive : posted_.all()) {
    end(*receive, error);
  }
}

}  // namespace antiphon
