#include "actors/messaging/receiver.hpp"

#include <antiphon/parts.hpp>

#include "actors/messaging/harvest.hpp"
#include "actors/messaging/sources.hpp"
#include "actors/succeed_when_sent.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

bool is_letter(const Frame& envelope) {
  return header_of<FrameKind>(envelope) == FrameKind::letter;
}

/// Whether `receive` is a harvest that can take a further letter.
bool has_room(const ReceiveOperation& receive) noexcept {
  return receive.harvest != nullptr && receive.harvest->room() > 0;
}

void store_envelope(ReceiveOperation& receive, int source, const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  const Status status{receive.team->rank_of(source), header.tag, header.first_part.count};
  store_value(receive, Envelope{status, header.first_part.type, header.part_count});
}

}  // namespace

Receiver::Receiver(Router& router, Ledger& ledger, Launches& launches, const Sender& to_self,
                   const Revocations& revocations)
    : router_(router),
      ledger_(ledger),
      to_self_(to_self),
      revocations_(revocations),
      credit_(router, posted_),
      deliveries_(router, ledger, launches, std::bind_front(&Receiver::on_broken_off, this),
                  std::bind_front(&Receiver::on_undone, this)) {}

void Receiver::post(const Receive& receive) {
  posted_.number(*receive);
  if (match_backlog(receive)) {
    return;
  }
  if (const auto error = hopeless(*receive)) {
    ledger_.fail(*receive, *error);
  } else {
    posted_.add(receive);
    credit_.on_posted(*receive);
    watch_senders(router_, *receive);
  }
}

bool Receiver::match_backlog(const Receive& receive) {
  const bool probes = receive->purpose == Purpose::probe;
  const auto next = [&] {
    return backlog_.next(receive->context, receive->from, receive->tag, !probes);
  };
  auto entry = next();
  if (!entry) {
    return false;
  }
  const auto frame = [&] { return (*entry)->item.front(); };
  if (probes) {
    store_envelope(*receive, (*entry)->label.source, frame());
    ledger_.succeed(*receive);
    return true;
  }
  for (; entry; entry = next()) {
    const Match outcome = land_from_backlog(receive, *entry);
    if (outcome == Match::answered_or_pending) {
      return true;
    }
    if (outcome == Match::rejected) {
      continue;
    }
    // Looking ends a sender's turn, so it is done only if the message would be taken.
    const bool goes_on = has_room(*receive);
    entry = goes_on ? backlog_.next(receive->context, receive->from, receive->tag, false)
                    : std::nullopt;
    if (goes_on && !entry) {
      posted_.add(receive);
      ripening_.push_back(receive);
      ++harvested_;
      return true;
    }
    if (!entry || !is_letter(frame())) {
      ledger_.succeed(*receive);
      return true;
    }
  }
  return false;
}

// Takes the receive that gets this message, if any, and answers the probes that came before it. A
// harvest stays posted for a letter, and takes any other message only as its first.
Receiver::Receive Receiver::first_taker(const Label& label, const Frame& frame) {
  // An offer is the first held message of its tag. A receive for any tag must get the first of all.
  const auto header = header_of<EnvelopeHeader>(frame);
  const bool overtakes = header.kind == FrameKind::offer && header.oldest == 0;
  while (Receive receive = posted_.first_match(label.context, label.source, label.tag)) {
    if (overtakes && !receive->tag.tag()) {
      break;
    }
    if (receive->harvest != nullptr && is_letter(frame)) {
      return receive;
    }
    if (receive->harvest != nullptr && !receive->harvest->items().empty()) {
      bring_in(receive);
      continue;
    }
    posted_.remove(*receive);
    if (receive->purpose != Purpose::probe) {
      return receive;
    }
    store_envelope(*receive, label.source, frame);
    ledger_.succeed(*receive);
  }
  return nullptr;
}

void Receiver::on_envelope(int source, const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  expect(header.part_count > 0 && header.part_count <= Parts::max_count,
         "a message has no parts, or too many");
  expect(header.kind == FrameKind::letter || (!announced_.contains({source, header.id}) &&
                                              !deliveries_.contains({source, header.id})),
         "two messages have the same id");
  const Label label{header.context, source, header.tag, ++arrivals_};
  if (header.kind == FrameKind::offer) {
    consider_offer(label, frame);
  } else {
    const std::uint64_t cost = envelope_cost(frame.body.size());
    credit_.charge(source, cost);
    arrive(label, frame, cost);
  }
}

void Receiver::on_postcards(int source, const Frame& frame) {
  auto header = header_of<EnvelopeHeader>(frame);
  header.kind = FrameKind::letter;
  const std::size_t bytes = header.first_part.count * header.first_part.type.size();
  expect(header.part_count == 1 && bytes > 0 && frame.body.size() % bytes == 0,
         "postcards are not of the size that they claim");
  const std::uint64_t cost = envelope_cost(bytes);
  const std::size_t count = frame.body.size() / bytes;  // NOLINT(*DivideZero): `expect` throws
  credit_.charge(source, count * cost);
  Label label{header.context, source, header.tag, arrivals_ + 1};
  arrivals_ += count;
  for (Bytes rest = frame.body; !rest.empty();) {
    std::size_t taken = reap_in_place(label, header.first_part, rest);
    if (taken == 0 && !dispose_of(label, {object_bytes(header), rest.first(bytes)})) {
      return keep(label, {StoredFrame({object_bytes(header), rest}), cost, rest.size() / bytes});
    }
    taken = std::max<std::size_t>(taken, 1);
    label.serial += taken;
    rest = rest.subspan(taken * bytes);
    credit_.refund(source, taken * cost);
  }
}

void Receiver::arrive(const Label& label, const Frame& frame, std::uint64_t cost) {
  dispose_of(label, frame) ? credit_.refund(label.source, cost)
                           : keep(label, {StoredFrame(frame), cost});
}

bool Receiver::dispose_of(const Label& label, const Frame& frame) {
  const Receive receive = first_taker(label, frame);
  if (receive) {
    const bool stays_posted = receive->harvest != nullptr && is_letter(frame);
    stays_posted ? reap(receive, label, frame) : match(receive, label, frame);
  }
  return receive || is_revoked(frame);
}

void Receiver::keep(const Label& label, Unmatched unmatched) {
  if (closed_) {
    return;
  }
  const auto entry = backlog_.add(label, std::move(unmatched));
  const Unmatched& kept = entry->item;
  Counters& counters = ledger_.journal().counters();
  counters.unmatched_messages += kept.count();
  counters.unmatched_bytes += kept.count() * kept.cost();
  if (const auto header = header_of<EnvelopeHeader>(kept.front());
      header.kind != FrameKind::letter) {
    announced_[{label.source, header.id}] = entry;
  }
}

std::size_t Receiver::reap_in_place(const Label& first, const Shape& shape, Bytes data) {
  if (ripening_.size() != 1 || last_reaped_.second != posted_.version() ||
      last_reaped_.first != Pattern{first.context, first.source, first.tag}) {
    return 0;  // Another receive might come first.
  }
  const ReceiveOperation& receive = *ripening_.front();
  const std::size_t count = receive.harvest->add_in_place(receive.team->rank_of(first.source),
                                                          first.tag, shape, data, first.serial);
  harvested_ += count;
  if (receive.harvest->room() == 0) {
    bring_in(Receive(ripening_.front()));
  }
  return count;
}

void Receiver::reap(const Receive& receive, const Label& label, const Frame& frame) {
  ++harvested_;
  last_reaped_ = {{label.context, label.source, label.tag}, posted_.version()};
  if (land(receive, label, frame) != Match::copied || !has_room(*receive)) {
    bring_in(receive);
  } else if (receive->harvest->items().size() == 1) {
    ripening_.push_back(receive);
  }
}

void Receiver::bring_in(const Receive& harvest) {
  std::erase(ripening_, harvest);
  posted_.remove(*harvest);
  ledger_.succeed(*harvest);  // Unless it has just failed.
}

void Receiver::take_back(ReturnedLetter& letter) {
  const Frame frame = letter.frame.frame();
  const auto header = header_of<EnvelopeHeader>(frame);
  arrive({header.context, letter.source, header.tag, letter.arrival}, frame, 0);
}

void Receiver::consider_offer(const Label& label, const Frame& frame) {
  if (const Receive receive = first_taker(label, frame)) {
    match(receive, label, frame);
  } else {
    router_.port(label.source).note(FrameKind::decline, header_of<EnvelopeHeader>(frame).id);
  }
  credit_.on_offer_answered(label.source, label.context, label.tag);
}

Receiver::Match Receiver::land_from_backlog(const Receive& receive,
                                            Backlog<Unmatched>::Handle entry) {
  const Label& label = entry->label;
  const Unmatched& waiting = entry->item;
  std::size_t reaped = 0;
  if (receive->harvest != nullptr && waiting.count() > 1) {
    reaped = receive->harvest->add_in_place(receive->team->rank_of(label.source), label.tag,
                                            header_of<EnvelopeHeader>(waiting.front()).first_part,
                                            waiting.bodies(), label.serial);
  }
  const Match outcome = reaped > 0 ? Match::copied : land(receive, label, waiting.front());
  drop_from_backlog(entry, std::max<std::size_t>(reaped, 1));
  return outcome;
}

void Receiver::drop_from_backlog(Backlog<Unmatched>::Handle entry, std::size_t count) {
  const int source = entry->label.source;
  const std::uint64_t cost = count * entry->item.cost();
  Counters& counters = ledger_.journal().counters();
  counters.unmatched_messages -= count;
  counters.unmatched_bytes -= cost;
  if (const auto header = header_of<EnvelopeHeader>(entry->item.front());
      header.kind != FrameKind::letter) {
    announced_.erase({source, header.id});
  }
  if (count < entry->item.count()) {
    entry->item.drop_front(count);
    entry->label.serial += count;
  } else {
    backlog_.remove(entry);
  }
  credit_.refund(source, cost);
}

void Receiver::match(const Receive& receive, const Label& label, const Frame& frame) {
  switch (land(receive, label, frame)) {
    case Match::copied: return ledger_.succeed(*receive);
    case Match::rejected: return post(receive);
    case Match::answered_or_pending: break;
  }
}

Receiver::Match Receiver::land(const Receive& receive, const Label& label, const Frame& frame) {
  const auto header = header_of<EnvelopeHeader>(frame);
  receive->arrival = label.serial;
  if (receive->purpose == Purpose::discard) {
    store_envelope(*receive, label.source, frame);
    if (header.kind == FrameKind::letter) {
      ledger_.succeed(*receive);
    } else {
      router_.port(label.source).note(FrameKind::done, header.id);
      succeed_when_sent(ledger_, receive, router_.port(label.source));
    }
    return Match::answered_or_pending;
  }
  const auto refuse = [&](const Error& error) {
    if (header.kind != FrameKind::letter) {
      deliveries_.reject({label.source, header.id}, error);
    }
    ledger_.fail(*receive, error);
  };
  try {
    Bytes body = frame.body;
    Landing landing(*receive, label.source, header, body, router_.settings().max_message_bytes);
    if (header.kind == FrameKind::letter && (!receive->gpu || header.first_part.count == 0)) {
      for (const Buffer& part : landing.parts()) {
        const Bytes data = take_bytes(body, part.size_bytes());
        part.contiguous() ? copy_bytes(bytes_of(part).data(), data) : Region(part).write(0, data);
      }
      landing.deliver(*receive);
      return Match::copied;
    }
    if (header.kind != FrameKind::letter && label.source == router_.rank() &&
        to_self_.overlaps(header.id, Region(landing.parts().front()))) {
      refuse(failure(ErrorCode::invalid_argument,
                     "the `data` of a send to oneself and of its receive overlap"));
    } else {
      deliveries_.begin({receive, label, StoredFrame(frame), std::move(landing)});
    }
  } catch (const Error& error) {
    if (receive->is_of_stream() && header.kind != FrameKind::letter) {
      deliveries_.reject({label.source, header.id}, error);
      ledger_.journal().log().warning("a stream has refused a message: " + error.reason());
      return Match::rejected;
    }
    refuse(error);
  } catch (const ProtocolViolation& violation) {
    refuse(failure(ErrorCode::system, violation.what(), {receive->team->rank_of(label.source)}));
  }
  return Match::answered_or_pending;
}

void Receiver::interrupt(ReceiveOperation& receive, const Interruption& why) {
  bring_in_harvests();
  if (receive.answered) {
    return;
  }
  if (!receive.message) {
    posted_.remove(receive);
    std::string reason =
        fmt::format("{} while waiting for {}", why.what_happened, describe(receive));
    if (why.code == ErrorCode::timeout) {
      if (const auto other =
              backlog_.next(receive.context, receive.from, any_tag, /*ends_turn=*/false)) {
        const Label& label = (*other)->label;
        reason += fmt::format(", though one with tag {} from rank {} has come", label.tag.value,
                              receive.team->rank_of(label.source));
      }
    }
    ledger_.fail(receive, why.error(std::move(reason), ranks_named_by(receive), *receive.team));
    return;
  }
  deliveries_.interrupt(receive, why);
}

// The message goes back to being unmatched, so that nothing is lost.
void Receiver::on_undone(const Deliveries::Delivery& undone) {
  const Label& label = undone.label;
  if (const Frame& envelope = undone.envelope.frame();
      header_of<FrameKind>(envelope) == FrameKind::offer) {
    credit_.on_offer_answered(label.source, label.context, label.tag);  // It stays held.
  } else {
    arrive(label, envelope, 0);
  }
}

// One client that gives up or dies halfway must not end a server's receive.
void Receiver::on_broken_off(const Receive& receive, const Error& error) {
  const bool has_one_sender =
      receive->from.ranks().size() == 1 && receive->purpose == Purpose::take;
  if (has_one_sender || closed_ || (receive->gpu && !receive->gpu->retract())) {
    ledger_.fail(*receive, error);
  } else {
    receive->message.reset();
    post(receive);
  }
}

void Receiver::on_withdraw(int source, std::uint32_t id) {
  if (const auto waiting = announced_.find({source, id}); waiting != announced_.end()) {
    drop_from_backlog(waiting->second);
  } else {
    deliveries_.on_withdraw({source, id});
  }
}

void Receiver::on_silence(int source) {
  any_silent_ = true;
  while (!from_source(announced_, source).empty()) {
    drop_from_backlog(from_source(announced_, source).front().second);
  }
  deliveries_.on_silence(source);
  fail_hopeless();
}

void Receiver::fail_hopeless() {
  bring_in_harvests();
  awaits_own_messages_ = false;
  for (const Receive& receive : posted_.all()) {
    if (const auto reason = hopeless(*receive)) {
      posted_.remove(*receive);
      ledger_.fail(*receive, *reason);
    }
  }
}

std::optional<Error> Receiver::hopeless(const ReceiveOperation& receive) {
  auto silence = any_silent_ ? silence_of_all_senders(router_, receive) : std::nullopt;
  if (silence && receive.from.any() &&
      (router_.port(router_.rank()).has_own_frames_under_way() ||
       to_self_.holds_back(receive.context, receive.tag))) {
    awaits_own_messages_ = true;
    return std::nullopt;
  }
  return silence;
}

bool Receiver::is_revoked(const Frame& envelope) const {
  const auto header = header_of<EnvelopeHeader>(envelope);
  return revocations_.covers(header.context, header.base_context);
}

void Receiver::drop_revoked_messages() {
  for (auto next = backlog_.front(); next != backlog_.end();) {
    if (const auto entry = next++; is_revoked(entry->item.front())) {
      drop_from_backlog(entry, entry->item.count());
    }
  }
}

void Receiver::close(const Error& error) {
  closed_ = true;
  bring_in_harvests();
  for (const Receive& receive : posted_.all()) {
    posted_.remove(*receive);
    ledger_.fail(*receive, error);
  }
}

}  // namespace antiphon
