#include "actors/messaging/deliveries.hpp"

#include "actors/custody.hpp"
#include "actors/messaging/by_nccl.hpp"
#include "actors/messaging/staged_transfer.hpp"
#include "actors/nccl/cargo.hpp"
#include "actors/nccl/launches.hpp"
#include "actors/routing/router.hpp"
#include "actors/succeed_when_sent.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {

void Deliveries::begin(Delivery delivery) {
  const auto header = header_of<EnvelopeHeader>(delivery.envelope.frame());
  ++streams_;
  const MessageId id = header.kind == FrameKind::letter
                           ? MessageId(letters, static_cast<std::uint32_t>(streams_))
                           : MessageId(delivery.label.source, header.id);
  if (id.first == letters || !begin_launch(id, delivery)) {
    begin_transfer(id, delivery);
  }
  delivery.receive->message = id;
  deliveries_.try_emplace(id, std::move(delivery));
}

void Deliveries::begin_transfer(MessageId id, Delivery& delivery) {
  const int source = delivery.label.source;
  const auto parts = delivery.landing.parts();
  const bool is_empty = std::ranges::all_of(parts, [](auto& part) { return part.count() == 0; });
  if (delivery.receive->gpu && !is_empty) {
    const auto staged =
        std::make_shared<StagedReceive>(router_, source, streams_, delivery.receive, parts.front());
    if (Bytes body = delivery.envelope.frame().body; id.first == letters) {
      staged->take_whole(take_bytes(body, parts.front().size_bytes()));
    }
    delivery.transfer = staged;
  } else {
    delivery.transfer = std::make_shared<IncomingTransfer>(router_, source, streams_, parts);
  }
  reply(id, FrameKind::accept, streams_);
  delivery.transfer->open(/*receives=*/true, reporter(id));
  if (is_empty || id.first == letters) {
    delivery.transfer->wake();  // No chunk will.
  }
}

bool Deliveries::begin_launch(MessageId id, Delivery& delivery) {
  const Receive& receive = delivery.receive;
  Bytes body = delivery.envelope.frame().body;
  // An earlier launch that has broken off may still write the buffer. Staging waits for that.
  if (!receive->gpu || body.empty() || id.first == router_.rank() || Custody::holds(*receive)) {
    return false;
  }
  const Clique& clique = launches_.clique_from(id.first, router_.rank());
  const std::array cards{Card{.gpu = take<std::uint64_t>(body)},
                         launches_.card_for(*receive, clique)};
  const auto terms = Launches::terms_of(clique, cards);
  if (terms) {
    const auto launch = launches_.begin(
        *terms, receive, cargo_of(receive, delivery.landing.parts().front()), reporter(id));
    delivery.transfer = launch;
    delivery.launch = launch.get();
    reply(id, FrameKind::accept, 0, object_bytes(Proposal{cards.back(), launch->stamp()}));
  }
  return terms.has_value();
}

Job::OnFinished Deliveries::reporter(MessageId id) {
  return std::bind_front(&Deliveries::on_transferred, this, id);
}

void Deliveries::on_transferred(MessageId id, const std::optional<Error>& error) {
  Delivery delivery = remove(id);
  const Receive& receive = delivery.receive;
  if (!error) {
    reply(id, FrameKind::done);
    delivery.landing.deliver(*receive);
    id.first == letters ? ledger_.succeed(*receive)
                        : succeed_when_sent(ledger_, receive, router_.port(id.first));
  } else if (delivery.launch != nullptr) {
    on_launch_failed(id, std::move(delivery), *error);
  } else {
    reject(id, *error);
    ledger_.fail(*receive, *error);
  }
}

void Deliveries::on_launch_failed(MessageId id, Delivery delivery, const Error& error) {
  const Receive receive = delivery.receive;
  const auto keeps_alive = std::exchange(delivery.transfer, nullptr);
  const Launch& launch = *std::exchange(delivery.launch, nullptr);
  if (launch.is_interrupted()) {
    undo(id, delivery, error);
    return;
  }
  // If it is the sender that has given up, it is about to say so.
  if (launch.source() == Launch::Source::elsewhere && !delivery.is_forsaken &&
      receive->gpu->retract()) {
    try {
      begin(std::move(delivery));
    } catch (const Error& again) {
      reject(id, again);
      ledger_.fail(*receive, again);
    }
    return;
  }
  reject(id, error);
  const Error own = broken_off(launch, error, delivery.label.tag, receive->team->rank_of(id.first));
  launch.source() == Launch::Source::own_gpu ? ledger_.fail(*receive, own)
                                             : on_broken_off_(receive, own);
}

void Deliveries::undo(MessageId id, const Delivery& delivery, const Error& error) {
  reply(id, FrameKind::rewind);
  ledger_.fail(*delivery.receive, error);
  if (!delivery.is_forsaken) {
    on_undone_(delivery);
  }
}

void Deliveries::interrupt(ReceiveOperation& receive, const Interruption& why) {
  const MessageId id = receive.message.value();
  const Delivery& arriving = deliveries_.at(id);
  const int rank = receive.team->rank_of(arriving.label.source);
  const Error error =
      why.error(fmt::format("{} while the message with tag {} from rank {} was arriving",
                            why.what_happened, arriving.label.tag.value, rank),
                {rank}, *receive.team);
  if (arriving.launch != nullptr) {
    arriving.launch->interrupt(error);
  } else {
    undo(id, remove(id), error);
  }
}

void Deliveries::on_withdraw(MessageId id) {
  if (!contains(id)) {
    return;
  }
  // A launch that has begun on both ends hears of it, or has landed, by itself.
  if (Delivery& begun = deliveries_.at(id);
      begun.launch != nullptr && begun.launch->is_committed()) {
    begun.is_forsaken = true;
    return;
  }
  const Delivery delivery = remove(id);
  const int rank = delivery.receive->team->rank_of(id.first);
  const Error error = failure(
      ErrorCode::cancelled,
      fmt::format("rank {} gave up sending the message with tag {} that this receive had matched",
                  rank, delivery.label.tag.value),
      {rank});
  const bool is_interrupted = delivery.launch != nullptr && delivery.launch->is_interrupted();
  is_interrupted ? ledger_.fail(*delivery.receive, error) : on_broken_off_(delivery.receive, error);
}

void Deliveries::on_silence(int source) {
  std::vector<MessageId> ids;
  for (auto& [id, delivery] : from_source(deliveries_, source)) {
    delivery.is_forsaken = true;
    if (delivery.launch == nullptr) {  // A launch sees to that itself.
      ids.push_back(id);
    }
  }
  for (const MessageId& id : ids) {
    const Receive receive = remove(id).receive;
    on_broken_off_(receive, receive->team->error_for(source, *router_.departure_of(source)));
  }
}

void Deliveries::reject(MessageId id, const Error& error) {
  reply(id, FrameKind::reject, static_cast<std::uint64_t>(error.code()),
        text_bytes(error.reason()));
}

void Deliveries::reply(MessageId id, FrameKind kind, std::uint64_t value, Bytes body) {
  if (id.first != letters) {
    router_.port(id.first).note(kind, id.second, value, body);
  }
}

Deliveries::Delivery Deliveries::remove(MessageId id) {
  Delivery delivery = std::move(deliveries_.extract(id).mapped());
  delivery.transfer->abandon();
  return delivery;
}

}  // namespace antiphon
