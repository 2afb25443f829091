#include "actors/rank.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace antiphon {
namespace {

/// How many frames, and messages in them, one peer may have handled before the others get a turn.
constexpr std::uint64_t turn_length = 64;

bool is_held_up(const AnyOperation& operation) noexcept {
  const auto& gpu = base_of(operation).gpu;
  return gpu && !gpu->is_reached();
}

ShutdownReason reason_in(const Frame& frame) {
  return static_cast<ShutdownReason>(header_of<NoteHead>(frame).value);
}

Departure own_departure() { return {ErrorCode::shutdown, "the runtime has shut down"}; }

}  // namespace

Rank::Rank(Router& router, Loop& loop, Ledger& ledger, const std::shared_ptr<const Members>& world,
           std::shared_ptr<CompletionPool> pool)
    : router_(router),
      loop_(loop),
      ledger_(ledger),
      world_(world),
      launches_(router, loop, ledger.journal(), world, std::move(pool)),
      senders_(static_cast<std::size_t>(router.size())),
      revocations_(router, ledger),
      receiver_(router, ledger, launches_, sender_to(router.rank()), revocations_),
      lanes_(router, ledger, launches_, world),
      inquests_(router, loop, std::bind_front(&Rank::time_out, this)),
      lookout_(router, loop, world, std::bind_front(&Rank::on_lost, this)),
      losses_(router, ledger),
      councils_(router, ledger, lookout_) {
  router.when_broken([this](const Error& error) { halt(error); });
}

Error Rank::shutdown_error() { return failure(ErrorCode::shutdown, own_departure().what_happened); }

Sender& Rank::sender_to(int peer) {
  auto& sender = senders_[static_cast<std::size_t>(peer)];
  if (!sender) {
    sender = std::make_unique<Sender>(router_, ledger_, launches_, peer);
  }
  return *sender;
}

void Rank::post(const AnyOperation& operation) {
  Operation& base = base_of(operation);
  if (!base.answered) {
    ledger_.journal().begin(base);
  }
  try {
    if (const auto obstacle = refusal_ ? refusal_ : revocations_.forbid(operation)) {
      ledger_.fail(base, *obstacle);
      return;
    }
    std::visit([this](const auto& specific) { start(specific); }, operation);
    // Afterwards, when the first frames are already on their way.
    ledger_.enter(operation);
    // The frame that it waits for is often there by now, and taking it here saves a message.
    if (const auto peer = base.answered ? std::nullopt : awaited_peer(operation)) {
      take_frames(router_.port(*peer));
    }
    finish_harvests();
  } catch (...) {
    const Error error = Error::from(std::current_exception());
    halt(error);
    ledger_.fail(base, error);
  }
}

bool Rank::send_at_once(const Postcard& postcard) noexcept {
  const EnvelopeHeader& header = postcard.header;
  Sender* const sender = senders_[static_cast<std::size_t>(postcard.to)].get();
  if (sender == nullptr || postcard.to == router_.rank() || refusal_ ||
      revocations_.covers(header.context, header.base_context) || ledger_.journal().is_tracing()) {
    return false;
  }
  try {
    if (!sender->send_at_once(postcard)) {
      return false;
    }
  } catch (...) {
    halt(Error::from(std::current_exception()));
    return false;
  }
  ledger_.journal().note_send({postcard.rank, header.tag, postcard.data.size()},
                              header.base_context, *postcard.key, *postcard.label);
  return true;
}

std::optional<int> Rank::awaited_peer(const AnyOperation& operation) {
  if (const auto* receive = as<ReceiveOperation>(operation)) {
    const auto sources = receive->from.ranks();
    return sources.size() == 1 ? std::optional(sources.front()) : std::nullopt;
  }
  if (const auto* collective = as<CollectiveOperation>(operation)) {
    const Members& team = *collective->team;
    const auto first_vote = std::ranges::find_if(team.agreement_pattern(), &Step::receives);
    if (first_vote != team.agreement_pattern().end()) {
      return team.peer(first_vote->peer);
    }
  }
  return std::nullopt;
}

void Rank::cancel(const AnyOperation& operation) {
  if (!base_of(operation).answered) {
    interrupt(operation, {ErrorCode::cancelled, "was cancelled"});
  }
}

void Rank::take_back(ReturnedLetter& letter) {
  if (!halted_) {
    receiver_.take_back(letter);
    finish_harvests();
  }
}

void Rank::on_revoke(const Frame& frame) {
  const Abort news = read_abort(frame, *world_);
  abort(*news.team(world_), header_of<AbortHead>(frame).context, news.error,
        Revocations::Origin::elsewhere);
}

void Rank::abort(const Members& team, Context context, const Error& error,
                 Revocations::Origin origin) {
  if (halted_ || revocations_.revoked().contains(context)) {
    return;
  }
  const Log& log = ledger_.journal().log();
  refusal_ ? log.info(error.reason()) : log.warning(error.reason());
  for (const AnyOperation& operation : revocations_.add(team, context, error, origin)) {
    if (base_of(operation).answered) {
      continue;
    }
    if (const auto* collective = as<CollectiveOperation>(operation)) {
      lanes_.abandon(collective->context, error);
    } else {
      interrupt(operation, {.code = error.code(), .what_happened = {}, .verdict = error});
    }
  }
  lanes_.abandon(context, error);
  receiver_.drop_revoked_messages();
}

void Rank::on_alarm() {
  ledger_.journal().flush_trace();
  if (halted_) {
    return;
  }
  lookout_.on_alarm();
  launches_.on_alarm();
  while (const auto operation = ledger_.next_overdue()) {
    inquests_.open(*operation);
  }
  inquests_.on_alarm();
  see_to_endings();
}

void Rank::time_out(const AnyOperation& operation, std::span<const Testimony> testimonies) {
  Interruption why = Ledger::timeout_of(base_of(operation));
  why.testimonies = testimonies;
  if (is_held_up(operation) && as<CollectiveOperation>(operation) == nullptr) {
    why.what_happened += ", before its stream had reached it,";
  }
  interrupt(operation, why);
}

void Rank::testify(Port& port, const Frame& inquiry) {
  const auto question = header_of<InquiryHead>(inquiry);
  Testimony testimony = lanes_.testimony_on(question.context, question.number);
  if (councils_.is_attended(question.context)) {
    testimony.standing = Standing::present;
  }
  testimony.last_call = ledger_.journal().last_call(question.base_context);
  const auto holds_up_the_context = [&](const AnyOperation& each) {
    return base_of(each).context == question.context && is_held_up(each);
  };
  const auto pending = ledger_.pending();
  if (const auto stuck = std::ranges::find_if(pending, holds_up_the_context);
      stuck != pending.end()) {
    testimony.last_call +=
        ", and its stream has not reached its " + std::string(base_of(*stuck).name);
    testimony.standing =
        testimony.standing == Standing::present ? Standing::held_up : testimony.standing;
  }
  Inquests::testify(port, inquiry, testimony);
}

void Rank::interrupt(const AnyOperation& operation, const Interruption& why) {
  if (Operation& base = base_of(operation); base.cannot_fail) {
    ledger_.succeed(base);
  } else if (auto* send = as<SendOperation>(operation)) {
    sender_to(send->to).interrupt(*send, why);
  } else if (auto* receive = as<ReceiveOperation>(operation)) {
    receiver_.interrupt(*receive, why);
  } else if (auto* collective = as<CollectiveOperation>(operation)) {
    lanes_.interrupt(*collective, why);
  } else if (auto* shrink = as<ShrinkOperation>(operation)) {
    councils_.interrupt(*shrink, why);
  } else {
    losses_.interrupt(*as<LossOperation>(operation), why);
  }
  see_to_endings();
}

void Rank::on_job_finished(Job& job) {
  if (!halted_) {
    job.report();
    see_to_endings();
  }
}

void Rank::read_frames(Port& port) { finish_harvests(take_frames(port) ? nullptr : &port); }

// A letter that misses the harvest goes through the backlog, which costs several times as much. So
// the links are emptied first, but only once: a reader on a writer's heels slows both.
void Rank::finish_harvests(const Port* emptied) {
  for (bool has_more = true; has_more && receiver_.is_harvesting(); emptied = nullptr) {
    const std::uint64_t before = receiver_.harvested();
    has_more = false;
    router_.for_each_open_port([&](Port& port) {
      if (&port != emptied && receiver_.is_harvesting() && port.peek() != nullptr) {
        has_more = take_frames(port) || has_more;
      }
    });
    has_more = has_more && receiver_.harvested() != before;
  }
  receiver_.bring_in_harvests();
}

bool Rank::take_frames(Port& port) {
  if (halted_) {
    return false;
  }
  if (port.severed()) {
    lookout_.sift(port);
  }
  const auto taken = [&] { return port.frames_taken() + receiver_.arrivals(); };
  const std::uint64_t end = taken() + turn_length;
  try {
    // In this order: a frame that was sent before the failure is there once the failure shows.
    const LinkFailure* const broken = port.link().failure();
    while (taken() < end && !port.heard_goodbye()) {
      const Frame* frame = port.peek();
      if (frame == nullptr && broken != nullptr) {
        lookout_.on_link_failure(port, *broken);
      }
      if (frame == nullptr || router_.is_for_a_job(*frame)) {
        break;
      }
      dispatch(port, *frame);
      port.pop();
    }
  } catch (const ProtocolViolation& violation) {
    lookout_.on_link_failure(port, {violation.what()});
  }
  port.run_sent_callbacks();
  councils_.review();
  receiver_.review_own_messages();
  see_off(port);
  return taken() >= end;
}

void Rank::dispatch(Port& port, const Frame& frame) {
  const int peer = port.peer();
  using enum FrameKind;
  switch (header_of<FrameKind>(frame)) {
    case vote: return lanes_.on_vote(peer, frame);
    case abort: return lanes_.on_abort(peer, frame);
    case member_exited: return lanes_.on_member_exited(frame);
    case letter:
    case announcement:
    case offer: return receiver_.on_envelope(peer, frame);
    case postcards: return receiver_.on_postcards(peer, frame);
    case withdraw:
      return receiver_.on_withdraw(peer,
                                   static_cast<std::uint32_t>(header_of<NoteHead>(frame).subject));
    case stalled: return receiver_.on_stalled(peer, header_of<NoteHead>(frame).value);
    case accept:
    case rewind:
    case done:
    case reject:
    case decline:
    case credit:
    case want:
    case want_any: return sender_to(peer).on_note(header_of<NoteHead>(frame), frame.body);
    case closing: return on_closing(port, reason_in(frame));
    case goodbye: return on_goodbye(port, reason_in(frame));
    case obituary: return lookout_.on_obituary(port, frame);
    case rally: return refusal_ ? void() : lookout_.rally();
    case revoke: return on_revoke(frame);
    case inquiry: return testify(port, frame);
    case testimony: return inquests_.on_testimony(peer, frame);
    case summons:
    case petition:
    case motion:
    case assent:
    case decision:
    case impasse: return councils_.on_frame(peer, frame);
    case nccl_stamp:
    case nccl_id:
    case nccl_done:
    case nccl_off: return launches_.on_frame(peer, frame);
    case heartbeat:
    case chunk: return;  // Its transfer has been abandoned.
  }
  throw ProtocolViolation("it sent a frame of no known kind");
}

void Rank::on_closing(Port& port, ShutdownReason reason) {
  const int peer = port.peer();
  port.note_departure(peer == router_.rank() ? own_departure() : Departure::from_shutdown(reason));
  sender_to(peer).fail_unaccepted();
  lanes_.on_departure(peer);
  councils_.note_departure();
  if (peer != router_.rank()) {
    losses_.on_departure(peer);
  }
}

void Rank::on_goodbye(Port& port, ShutdownReason reason) {
  // A rank that has not begun to close says goodbye only in answer to this one's.
  if (!port.departure()) {
    port.note_departure(own_departure());
  } else if (reason != ShutdownReason::normal && port.departure()->code == ErrorCode::peer_left) {
    port.note_departure(
        Departure::from_shutdown(reason));  // It has failed since it began to close.
    losses_.on_departure(port.peer());
  }
  port.hear_goodbye();
  port.say_goodbye();
  launches_.on_silence(port.peer());
  sender_to(port.peer()).fail_all();
  receiver_.on_silence(port.peer());
}

void Rank::on_lost(Port& port) {
  const int peer = port.peer();
  launches_.on_silence(peer);
  if (const Departure& departure = *port.departure(); departure.fate != Fate::left) {
    departure.code == ErrorCode::peer_left ? lanes_.on_departure(peer) : lanes_.on_loss(peer);
    councils_.note_departure();
    losses_.on_departure(peer);
  }
  sender_to(peer).fail_all();
  receiver_.on_silence(peer);
}

void Rank::close(std::shared_ptr<detail::State> closed, ShutdownReason reason) {
  if (reason == ShutdownReason::process_exit) {
    reason = ShutdownReason::normal;
    // Static objects have been destroyed, and a pending send may have borrowed one.
    if (std::ranges::any_of(senders_, [](const auto& each) { return each && !each->idle(); })) {
      halt(shutdown_error());
    }
  }
  if (halted_) {
    loop_.complete(closed, nullptr);
    return;
  }
  const Error error = shutdown_error();
  refusal_ = error;
  router_.set_shutdown_reason(reason);
  if (reason != ShutdownReason::normal || router_.announces_shutdown_to_all()) {
    router_.open_all(*world_);
  }
  lanes_.fail_all(error);
  receiver_.close(error);
  councils_.close(error);
  losses_.fail_all(error);
  router_.when_closed([this, closed = std::move(closed)] { loop_.complete(closed, nullptr); });
  see_to_endings();
}

void Rank::see_to_endings() {
  receiver_.bring_in_harvests();
  councils_.review();
  receiver_.review_own_messages();
  if (refusal_) {
    router_.for_each_open_port([this](Port& port) { see_off(port); });
  }
}

void Rank::see_off(Port& port) {
  if (refusal_) {
    port.say_closing();
    if (sender_to(port.peer()).idle() && receiver_.idle(port.peer())) {
      port.say_goodbye();
    }
  }
}

void Rank::halt(const Error& error) noexcept {
  const bool is_news = !std::exchange(halted_, true) && error.code() != ErrorCode::shutdown;
  refusal_ = refusal_.value_or(error);
  router_.set_shutdown_reason(is_news ? ShutdownReason::runtime_failed : ShutdownReason::normal);
  router_.for_each_open_port([this](Port& port) {
    if (const auto& sender = senders_[static_cast<std::size_t>(port.peer())];
        sender && !sender->idle()) {
      port.set_shutdown_reason(ShutdownReason::undelivered);
    }
  });
  router_.halt();
  ledger_.fail_all(error);
  if (is_news) {
    insist([&] { ledger_.journal().log().warning("this rank has stopped: " + error.reason()); });
  }
}

}  // namespace antiphon
