#include "actors/rank/matching/sender.hpp"

#include "actors/protocol/envelope.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace antiphon {
namespace {

/// Above this size the round trip is a small part of the time, and a wrong guess wastes more.
constexpr std::size_t max_speculative_bytes = mebibyte;

}  // namespace

Sender::Sender(RankState& state, Launches& launches, PeerId peer)
    : state_(state),
      launches_(launches),
      peer_(state.peers.connect(peer)),
      staged_(state, std::bind_front(&Sender::start, this)),
      eager_limit_(state.settings.eager_limit()),
      credit_limit_(state.settings.backlog_bytes) {
  if (peer_.service) {
    eager_limit_ = std::min<std::size_t>(eager_limit_, peer_.service->limits.eager_limit);
    credit_limit_ = peer_.service->limits.backlog_bytes;
  }
}

std::uint64_t Sender::claim_gpu_for_nccl(const SendOperation& send) const {
  return send.reads_gpu() && send.parts.size() == 1 && peer_.id != state_.peers.own_id() &&
                 send.parent == nullptr
             ? launches_.communicators().claim_gpu_for_nccl(send)
             : 0;
}

std::uint64_t Sender::cost_of(const SendOperation& send) const {
  return envelope_cost(
      claim_gpu_for_nccl(send) != 0
          ? sizeof(std::uint64_t)
          : envelope_body_bytes(send.parts.size(), is_eager(send) ? send.bytes : 0));
}

// Sending envelopes.

void Sender::post(SendOperation& send) {
  if (peer_.departure) {
    state_.requests.fail(send, departure_error(send));
  } else {
    staged_.must_wait(send) ? staged_.add(send) : start(send);
  }
}

void Sender::start(SendOperation& send) {
  const bool goes_now = held_.empty() && !offered_ && has_credit_for(send);
  if (goes_now && is_eager(send)) {
    send_with_credit(send);
    return;
  }
  do {  // NOLINT(*-avoid-do-while)
    send.id = static_cast<std::uint32_t>(++started_);
  } while (pending_.contains(send.id));
  PendingSend& pending = pending_.try_emplace(send.id, PendingSend{share(send)}).first->second;
  goes_now ? send_with_credit(send) : hold(pending);
}

void Sender::send_with_credit(SendOperation& send) {
  credit_spent_ += cost_of(send);
  if (is_eager(send)) {
    send.may_arrive = true;
    state_.send_and_succeed(send, peer_.id, [&] { return envelope_for(send, FrameKind::eager); });
  } else {
    start_rendezvous(pending_.at(send.id));
  }
}

void Sender::start_rendezvous(PendingSend& pending) {
  const SendOperation& send = *pending.send;
  const bool is_speculative = consecutive_preposted_ >= state_.settings.speculation_threshold &&
                              send.bytes <= max_speculative_bytes && !send.gpu;
  state_.peers.send_frame(peer_.id, [&] {
    return envelope_for(send, FrameKind::ready_to_send,
                        is_speculative ? EnvelopeHeader::speculative : 0);
  });
  if (is_speculative) {
    const PeerName name =
        peer_.service ? peer_.service->limits.sender_name : state_.directory.own_name();
    start_transfer(pending, speculative_stream(name, send.id));
    pending.is_cleared = true;
  }
}

message::SendFrame Sender::envelope_for(const SendOperation& send, FrameKind kind,
                                        std::uint8_t flag) const {
  message::SendFrame frame;
  frame.peer = peer_.id;
  EnvelopeHeader& header = frame.header.emplace(
      [&] { return envelope_of(kind, send.context, send.base_context, send.tag, send.parts); });
  header.flag = flag;
  header.id = send.id;
  const bool with_data = kind == FrameKind::eager;
  if (const std::uint64_t gpu = claim_gpu_for_nccl(send); gpu != 0) {
    frame = PeerTable::frame_with_copy(peer_.id, frame.header, object_bytes(gpu));
  } else if (send.parts.size() != 1 || !send.parts.front().contiguous()) {
    auto packed = std::make_shared<std::vector<std::byte>>(envelope_body(send.parts, with_data));
    frame.body = *packed;
    frame.body_owner = std::move(packed);
  } else if (with_data) {
    frame.body = bytes_of(send.parts.front());
  }
  return frame;
}

// Running out of credit.

void Sender::hold(PendingSend& pending) {
  const SendOperation& send = *pending.send;
  pending.held = &held_.add({send.context, world_context, peer_.id, send.tag, started_});
  pending.held->item = send.id;
  for (const TagFilter tag : {TagFilter(send.tag), TagFilter(any_tag)}) {
    if (const Pattern pattern{send.context, peer_.id, tag}; wanted_.erase(pattern) > 0) {
      to_offer_.push_back(pattern);
    }
  }
  release_held();
}

void Sender::release_held() {
  // An offered message keeps its place until the reply, and so do the messages behind it.
  while (!held_.empty() && !offered_) {
    PendingSend& next = pending_.at(held_.first_of_group(world_context)->item);
    SendOperation& send = *next.send;
    if (!has_credit_for(send)) {
      if (!std::exchange(has_asked_for_credit_, true)) {
        ++state_.counters.send_stalls;
        state_.peers.send_control(peer_.id, FrameKind::out_of_credit, 0,
                                  credit_spent_ + cost_of(send));
      }
      make_offer();
      return;
    }
    held_.remove(*std::exchange(next.held, nullptr));
    send_with_credit(send);
    if (is_eager(send)) {
      pending_.erase(std::uint32_t{send.id});
    }
  }
}

void Sender::make_offer() {
  for (; !to_offer_.empty() && !offered_; to_offer_.pop_front()) {
    const Pattern& pattern = to_offer_.front();
    if (const auto* const match = held_.find(pattern.context, pattern.source, pattern.tag)) {
      offered_ = match->item;
      const bool is_oldest = match == held_.find(pattern.context, pattern.source, any_tag);
      state_.peers.send_frame(peer_.id, [&] {
        return envelope_for(*pending_.at(match->item).send, FrameKind::offer,
                            is_oldest ? EnvelopeHeader::oldest : 0);
      });
    } else {
      wanted_.insert(pattern);
    }
  }
}

void Sender::on_want(const Pattern& pattern) {
  if (!has_asked_for_credit_) {
    return;  // The want was sent before the latest credit, and is out of date.
  }
  if (held_.find(pattern.context, pattern.source, pattern.tag) != nullptr) {
    to_offer_.push_back(pattern);
  } else {
    wanted_.insert(pattern);
  }
}

void Sender::on_control(const ControlHeader& header, Bytes body) {
  switch (header.kind) {
    case FrameKind::credit:
      credit_limit_ = header.value;
      has_asked_for_credit_ = false;
      wanted_.clear();
      to_offer_.clear();
      break;
    case FrameKind::want: on_want({header.subject, peer_.id, Tag{header.value}}); break;
    case FrameKind::want_any: on_want({header.subject, peer_.id, any_tag}); break;
    default: on_reply(header, body);
  }
  release_held();
}

// The rendezvous.

void Sender::on_reply(const ControlHeader& header, Bytes body) {
  const FrameKind kind = header.kind;
  if (kind == FrameKind::rewind) {
    // The receiver may have taken this rank for stalled, and waits for any frame.
    state_.peers.send_control(peer_.id, FrameKind::heartbeat);
    consecutive_preposted_ = 0;
  } else if (kind == FrameKind::received) {
    consecutive_preposted_ = header.value != 0 ? consecutive_preposted_ + 1 : 0;
  }
  const auto id = static_cast<std::uint32_t>(header.subject);
  const auto found = pending_.find(id);
  // An offer that has been taken stays held until it ends, so that a rewind finds it in its place.
  const bool is_cleared = kind == FrameKind::clear_to_send || kind == FrameKind::clear_to_launch;
  if (offered_ == id && (!is_cleared || found == pending_.end())) {
    offered_.reset();
  }
  if (found == pending_.end() || kind == FrameKind::decline) {
    return;  // The send may have been withdrawn while this reply was in flight.
  }

  PendingSend& pending = found->second;
  SendOperation& send = *pending.send;
  send.may_arrive = kind == FrameKind::received;
  const int rank = send.members->rank_of(peer_.id);
  const auto interruption = pending.launch && pending.launch->is_interrupted()
                                ? std::optional(pending.launch->interruption())
                                : std::nullopt;
  stop_transfer(pending);
  const bool starts_again = is_cleared || kind == FrameKind::rewind;
  if (starts_again && interruption) {
    withdraw(id, *interruption);
  } else if (starts_again && send.gpu && !send.gpu->restart()) {
    withdraw(id, failure(ErrorCode::cancelled,
                         fmt::format("the message with tag {} was interrupted, and cannot be sent "
                                     "again because a CUDA stream is already ordered after it",
                                     send.tag.value),
                         {rank}));
  } else if (is_cleared) {
    kind == FrameKind::clear_to_send ? start_transfer(pending, header.value, body)
                                     : start_launch(pending, take<GpuInfo>(body));
    pending.is_cleared = true;
  } else if (kind == FrameKind::received) {
    finish(id, std::nullopt);
  } else if (kind == FrameKind::reject) {
    finish(id, failure(static_cast<ErrorCode>(header.value), text_of(body), {rank}));
  } else if (peer_.departure) {
    finish(id, departure_error(send));  // Rewound, by a rank that will post no other receive.
  }
}

void Sender::start_transfer(PendingSend& pending, std::uint64_t stream, Bytes receiver_gpu) {
  pending.send->may_arrive = true;
  const auto& gpu = pending.send->gpu;
  const bool is_to_same_gpu =
      gpu && !receiver_gpu.empty() && take<std::uint64_t>(receiver_gpu) == gpu->gpu().identity();
  pending.transfer = state_.transfers.start(
      peer_.transport, message::StartSend{0, stream, pending.send, is_to_same_gpu},
      [this, id = pending.send->id](const std::optional<Error>& error) {
        withdraw(id, error.value());
      });
}

void Sender::start_launch(PendingSend& pending, const GpuInfo& receiver) {
  const std::array infos{CommunicatorTable::sender_info(claim_gpu_for_nccl(*pending.send)),
                         receiver};
  const auto info = CommunicatorTable::agree(
      launches_.communicators().key_for_message(state_.peers.own_id(), peer_.id), infos);
  expect(info.has_value(), "it asked for NCCL, which cannot carry the message");
  // Unless the launch has failed here, the receiver decides the outcome, and may ask again.
  const auto on_done = [this, send = pending.send](const std::optional<Error>& error) {
    const auto launch = std::exchange(pending_.at(send->id).launch, nullptr);
    if (error &&
        (launch->is_interrupted() || launch->failure_origin() != Launch::Origin::elsewhere)) {
      withdraw(send->id,
               launch->message_error(*error, send->tag, send->members->rank_of(send->to)));
    }
  };
  pending.launch = launches_.propose({.info = info.value(), .operation = pending.send}, on_done);
  Launch& launch = *pending.launch;
  state_.peers.send_control(peer_.id, FrameKind::nccl_proposal, receiver.proposal,
                            launch.proposal());
  launch.set_info(info.value());
  launch.decide({launch.proposal(), receiver.proposal});
}

void Sender::stop_transfer(PendingSend& pending) {
  pending.is_cleared = false;
  state_.transfers.cancel(std::exchange(pending.transfer, 0));
  if (const auto launch = std::exchange(pending.launch, nullptr)) {
    launch->abandon();
  }
}

// Ending a send.

void Sender::withdraw(std::uint32_t id, const Error& error) {
  state_.peers.send_control(peer_.id, FrameKind::withdraw, id);
  if (offered_ == id) {
    offered_.reset();
  }
  finish(id, error);
  release_held();
}

void Sender::finish(std::uint32_t id, const std::optional<Error>& error) {
  PendingSend pending = std::move(pending_.extract(id).mapped());
  if (pending.held != nullptr) {
    held_.remove(*pending.held);
  }
  if (pending.is_cleared && offered_ == id) {
    offered_.reset();  // The offer has had its reply, and will get no other.
  }
  stop_transfer(pending);
  error ? state_.requests.fail(*pending.send, *error) : state_.requests.succeed(*pending.send);
}

void Sender::interrupt(SendOperation& send, const Interruption& why) {
  const int to = send.members->rank_of(send.to);
  const auto error_for = [&](const std::string& awaited) {
    return why.error(fmt::format("the message with tag {} {} while waiting for {}", send.tag.value,
                                 why.what_happened, awaited),
                     {to}, *send.members);
  };
  if (send.unsent_links > 0) {
    state_.requests.fail(
        send, error_for(fmt::format("the link to rank {} to take it; it may still arrive", to)));
    return;
  }
  if (staged_.holds(send.context) &&
      staged_.fail(send, error_for("its data, or an earlier message's, to leave the GPU"))) {
    return;
  }
  const PendingSend& pending = pending_.at(send.id);
  const Error error = error_for(fmt::format("rank {} to {}", to,
                                            pending.is_cleared ? "finish receiving it"
                                            : pending.held != nullptr
                                                ? "receive it, or some of the messages before it"
                                                : "receive it"));
  if (pending.launch) {
    pending.launch->interrupt(error);
    return;
  }
  if (pending.held == nullptr || offered_ == send.id) {
    state_.peers.send_control(peer_.id, FrameKind::withdraw, send.id);
  }
  finish(send.id, error);
  release_held();
}

void Sender::fail_unmatched() {
  staged_.fail_all(peer_.id);
  std::vector<std::uint32_t> ids;
  for (const auto& [id, pending] : pending_) {
    if (!pending.is_cleared) {
      ids.push_back(id);
    }
  }
  for (const std::uint32_t id : ids) {
    finish(id, departure_error(*pending_.at(id).send));
  }
}

void Sender::fail_all() {
  staged_.fail_all(peer_.id);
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
