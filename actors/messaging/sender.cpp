#include "actors/messaging/sender.hpp"

#include "actors/messaging/by_nccl.hpp"
#include "actors/messaging/staged_transfer.hpp"
#include "actors/messaging/transfer.hpp"
#include "actors/nccl/cargo.hpp"
#include "actors/nccl/launches.hpp"
#include "actors/succeed_when_sent.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace antiphon {

Sender::Sender(Router& router, Ledger& ledger, Launches& launches, int peer)
    : router_(router),
      ledger_(ledger),
      launches_(launches),
      port_(router.port(peer)),
      quay_(router, ledger, std::bind_front(&Sender::embark, this)),
      credit_limit_(router.settings().backlog_bytes) {}

FrameKind Sender::kind_for(const SendOperation& send) const noexcept {
  return send.bytes <= router_.settings().eager_limit() ? FrameKind::letter
                                                        : FrameKind::announcement;
}

std::uint64_t Sender::gpu_of(const SendOperation& send) const noexcept {
  return send.parts.size() == 1 && send.reads_gpu() && port_.peer() != router_.rank()
             ? launches_.identity_of(send)
             : 0;
}

std::uint64_t Sender::cost_of(const SendOperation& send) const noexcept {
  const bool with_data = kind_for(send) == FrameKind::letter;
  return envelope_cost(gpu_of(send) != 0
                           ? sizeof(std::uint64_t)
                           : envelope_body_bytes(send.parts.size(), with_data ? send.bytes : 0));
}

Error Sender::departure_error(const SendOperation& send) const {
  return send.team->error_for(port_.peer(), *port_.departure());
}

bool Sender::send_at_once(const Postcard& postcard) {
  const std::uint64_t cost = envelope_cost(postcard.data.size());
  if (port_.departure() || !can_announce(cost) || quay_.holds(postcard.header.context) ||
      !port_.can_send_at_once(postcard.data.size())) {
    return false;
  }
  port_.send(postcard.header, postcard.data);
  credit_spent_ += cost;
  return true;
}

void Sender::post(const Send& send) {
  if (port_.departure()) {
    ledger_.fail(*send, departure_error(*send));
  } else {
    quay_.must_wait(*send) ? quay_.add(send) : embark(send);
  }
}

void Sender::embark(const Send& send) {
  const bool goes_now = can_announce(cost_of(*send));
  if (goes_now && kind_for(*send) == FrameKind::letter) {
    write_envelope(*send, FrameKind::letter);
    succeed_when_sent(ledger_, send, port_);
    return;
  }
  do {  // NOLINT(*-avoid-do-while)
    send->id = static_cast<std::uint32_t>(++posted_);
  } while (!pending_.empty() && pending_.contains(send->id));

  if (goes_now) {
    write_envelope(*send, FrameKind::announcement);
    pending_.try_emplace(send->id, Pending{send, std::nullopt, nullptr});
    return;
  }
  const auto held = held_.add({send->context, port_.peer(), send->tag, posted_}, send->id);
  pending_.try_emplace(send->id, Pending{send, held, nullptr});
  for (const TagFilter tag : {TagFilter(send->tag), TagFilter(any_tag)}) {
    if (const Pattern pattern{send->context, port_.peer(), tag}; wanted_.erase(pattern) > 0) {
      to_offer_.push_back(pattern);
    }
  }
  release_held();
}

void Sender::write_envelope(const SendOperation& send, FrameKind kind, bool oldest) {
  EnvelopeHeader header = envelope_of(kind, send.context, send.base_context, send.tag, send.parts);
  header.oldest = static_cast<std::uint8_t>(oldest);
  header.id = send.id;
  const bool with_data = kind == FrameKind::letter;
  if (const std::uint64_t gpu = gpu_of(send); gpu != 0) {
    port_.send(header, object_bytes(gpu));
  } else if (send.parts.size() != 1 || !send.parts.front().contiguous()) {
    port_.send(header, envelope_body(send.parts, with_data));
  } else if (with_data && send.bytes > 0) {
    header.kind = FrameKind::postcards;
    header.id = 0;
    port_.send_or_join(header, bytes_of(send.parts.front()),
                       std::min(max_postcards * send.bytes, router_.settings().inline_bytes));
  } else {
    port_.send(header);
  }
  if (kind != FrameKind::offer) {
    credit_spent_ += cost_of(send);
  }
}

void Sender::release_held() {
  // An offered message keeps its place until the answer, and so do those behind it.
  while (!held_.empty() && !offered_) {
    Pending& next = pending_.at(held_.front()->item);
    if (!has_credit_for(cost_of(*next.send))) {
      if (!std::exchange(stalled_, true)) {
        ++ledger_.journal().counters().send_stalls;
        port_.note(FrameKind::stalled, 0, credit_spent_ + cost_of(*next.send));
      }
      make_offer();
      return;
    }
    held_.remove(held_.front());
    next.held.reset();
    write_envelope(*next.send, kind_for(*next.send));
    if (kind_for(*next.send) == FrameKind::letter) {
      succeed_when_sent(ledger_, pending_.extract(next.send->id).mapped().send, port_);
    }
  }
}

void Sender::make_offer() {
  for (; !to_offer_.empty() && !offered_; to_offer_.pop_front()) {
    const Pattern& pattern = to_offer_.front();
    if (const auto match = held_.next(pattern.context, pattern.source, pattern.tag)) {
      offered_ = (*match)->item;
      const bool oldest = match == held_.next(pattern.context, pattern.source, any_tag);
      write_envelope(*pending_.at((*match)->item).send, FrameKind::offer, oldest);
    } else {
      wanted_.insert(pattern);
    }
  }
}

void Sender::note_want(const Pattern& pattern) {
  // A want that was sent before the latest credit is out of date.
  if (!stalled_) {
    return;
  }
  if (held_.contains(pattern)) {
    to_offer_.push_back(pattern);
  } else {
    wanted_.insert(pattern);
  }
}

void Sender::on_note(const NoteHead& note, Bytes body) {
  switch (note.kind) {
    case FrameKind::credit:
      credit_limit_ = note.value;
      stalled_ = false;
      wanted_.clear();
      to_offer_.clear();
      break;
    case FrameKind::want: note_want({note.subject, port_.peer(), Tag{note.value}}); break;
    case FrameKind::want_any: note_want({note.subject, port_.peer(), any_tag}); break;
    default: on_reply(note, body);
  }
  release_held();
}

void Sender::on_reply(const NoteHead& note, Bytes body) {
  const auto id = static_cast<std::uint32_t>(note.subject);
  const auto found = pending_.find(id);
  // An accepted offer stays held until it is over, so that a rewind finds its place unchanged.
  if (offered_ == id && (note.kind != FrameKind::accept || found == pending_.end())) {
    offered_.reset();
  }
  if (found == pending_.end() || note.kind == FrameKind::decline) {
    return;  // If it is gone, then this reply and its withdrawal crossed.
  }
  Pending& pending = found->second;
  if (const auto transfer = std::exchange(pending.transfer, nullptr)) {
    transfer->abandon();
    pending.launch = nullptr;
  }
  const bool comes_again = note.kind == FrameKind::accept || note.kind == FrameKind::rewind;
  if (const auto& call = pending.send->gpu; comes_again && call && !call->retract()) {
    give_up(id,
            failure(ErrorCode::cancelled,
                    fmt::format(
                        "the message with tag {} broke off, and a stream has been ordered after it",
                        pending.send->tag.value),
                    {pending.send->team->rank_of(port_.peer())}));
  } else if (note.kind == FrameKind::accept) {
    try {
      body.empty() ? begin_transfer(pending, note.value)
                   : begin_launch(pending, take<Proposal>(body));
    } catch (const Error& error) {
      give_up(id, error);
    }
  } else if (note.kind == FrameKind::done) {
    finish(id, std::nullopt);
  } else if (note.kind == FrameKind::reject) {
    finish(id, failure(static_cast<ErrorCode>(note.value), text_of(body),
                       {pending.send->team->rank_of(port_.peer())}));
  } else if (port_.departure()) {
    finish(id, departure_error(*pending.send));  // Rewound, by a rank that will not ask again.
  }
}

void Sender::begin_transfer(Pending& pending, std::uint64_t stream) {
  const Send& send = pending.send;
  if (send->reads_gpu()) {
    pending.transfer = std::make_shared<StagedSend>(router_, stream, send);
  } else {
    pending.transfer =
        std::make_shared<OutgoingTransfer>(router_, port_.peer(), stream, send->parts);
  }
  pending.transfer->open(
      /*receives=*/false,
      [this, id = send->id](const std::optional<Error>& error) { give_up(id, error.value()); });
  pending.transfer->wake();
}

void Sender::begin_launch(Pending& pending, const Proposal& proposal) {
  const Send& send = pending.send;
  const std::array cards{Card{.gpu = gpu_of(*send)}, proposal.card};
  const auto terms = Launches::terms_of(launches_.clique_from(router_.rank(), port_.peer()), cards);
  expect(terms.has_value(), "it asked for NCCL, which cannot carry the message");
  // Unless it has failed here, the receiver has the last word, and may ask for it again.
  const auto launch = launches_.begin(
      terms.value(), send, cargo_of(send), [this, send](const std::optional<Error>& error) {
        const Launch& ended = *std::exchange(pending_.at(send->id).launch, nullptr);
        if (error && (ended.is_interrupted() || ended.source() != Launch::Source::elsewhere)) {
          give_up(send->id, broken_off(ended, *error, send->tag, send->team->rank_of(send->to)));
        }
      });
  pending.transfer = launch;
  pending.launch = launch.get();
  launch->decide(std::max(launch->stamp(), proposal.stamp));
  port_.note(FrameKind::nccl_stamp, launch->terms().id, launch->stamp());
}

void Sender::give_up(std::uint32_t id, const Error& error) {
  port_.note(FrameKind::withdraw, id);
  if (offered_ == id) {
    offered_.reset();
  }
  finish(id, error);
  release_held();
}

void Sender::finish(std::uint32_t id, const std::optional<Error>& error) {
  const Pending pending = std::move(pending_.extract(id).mapped());
  if (pending.held) {
    held_.remove(*pending.held);
  }
  if (pending.transfer) {
    pending.transfer->abandon();
    if (offered_ == id) {
      offered_.reset();  // It has had its answer, and will get no other.
    }
  }
  error ? ledger_.fail(*pending.send, *error) : ledger_.succeed(*pending.send);
}

void Sender::interrupt(SendOperation& send, const Interruption& why) {
  const int to = send.team->rank_of(send.to);
  const auto error_for = [&](const std::string& awaited) {
    return why.error(fmt::format("the message with tag {} {} while waiting for {}", send.tag.value,
                                 why.what_happened, awaited),
                     {to}, *send.team);
  };
  if (send.pending_flushes > 0) {
    ledger_.fail(send,
                 error_for(fmt::format("the link to rank {} to take it; it may still arrive", to)));
    return;
  }
  if (quay_.holds(send.context) &&
      quay_.fail(send, error_for("its data, or that of an earlier one, to leave the GPU"))) {
    return;
  }
  const Pending& pending = pending_.at(send.id);
  const Error error =
      error_for(fmt::format("rank {} to {}", to,
                            pending.transfer ? "finish receiving it"
                            : pending.held   ? "receive it, or some of the messages before it"
                                             : "receive it"));
  if (pending.launch != nullptr && pending.launch->interrupt(error)) {
    return;
  }
  if (!pending.held || offered_ == send.id) {
    port_.note(FrameKind::withdraw, send.id);
  }
  finish(send.id, error);
  release_held();
}

void Sender::fail_unaccepted() {
  quay_.fail_all(std::bind_front(&Sender::departure_error, this));
  std::vector<std::uint32_t> ids;
  for (const auto& [id, pending] : pending_) {
    if (!pending.transfer) {
      ids.push_back(id);
    }
  }
  for (const std::uint32_t id : ids) {
    finish(id, departure_error(*pending_.at(id).send));
  }
}

void Sender::fail_all() {
  quay_.fail_all(std::bind_front(&Sender::departure_error, this));
  while (!pending_.empty()) {
    const auto& [id, pending] = *pending_.begin();
    finish(id, departure_error(*pending.send));
  }
}

bool Sender::overlaps(std::uint32_t id, const Region& memory) const {
  const auto found = pending_.find(id);
  return found != pending_.end() &&
         std::ranges::any_of(found->second.send->parts, [&](const ConstBuffer& part) {
           return Region(part).overlaps(memory);
         });
}

}  // namespace antiphon
