#include "actors/rank.hpp"

#include <fmt/core.h>

#include <utility>

namespace antiphon {
namespace {

/// How many frames one peer may have handled before the others get a turn.
constexpr int frames_per_turn = 32;

}  // namespace

Rank::Rank(Router& router, Loop& loop)
    : router_(router),
      loop_(loop),
      ledger_(loop),
      senders_(static_cast<std::size_t>(router.size())),
      receiver_(router, ledger_, sender_to(router.rank())),
      lanes_(router, ledger_) {}

Error Rank::shutdown_error() { return failure(ErrorCode::shutdown, "the runtime has shut down"); }

Sender& Rank::sender_to(int peer) {
  auto& sender = senders_[static_cast<std::size_t>(peer)];
  if (!sender) {
    sender = std::make_unique<Sender>(router_, ledger_, peer);
  }
  return *sender;
}

void Rank::post(const AnyOperation& operation) {
  Operation& base = base_of(operation);
  try {
    if (refusal_) {
      ledger_.fail(base, *refusal_);
      return;
    }
    std::visit([this](const auto& specific) { start(specific); }, operation);
    // Afterwards, when the first frames are already on their way.
    ledger_.enter(operation);
    // The frame that it waits for is often there by now, and taking it here saves a message.
    if (const auto peer = base.answered ? std::nullopt : awaited_peer(operation)) {
      read_frames(router_.port(*peer));
    }
  } catch (...) {
    const Error error = Error::from(std::current_exception());
    halt(error);
    ledger_.fail(base, error);
  }
}

std::optional<int> Rank::awaited_peer(const AnyOperation& operation) const {
  if (const auto* receive = std::get_if<std::shared_ptr<ReceiveOperation>>(&operation)) {
    const auto sources = (*receive)->from.ranks();
    return sources.size() == 1 ? std::optional(sources.front()) : std::nullopt;
  }
  const bool collective = std::holds_alternative<std::shared_ptr<CollectiveOperation>>(operation);
  return collective ? lanes_.first_voter() : std::nullopt;
}

void Rank::cancel(const AnyOperation& operation) {
  if (!base_of(operation).answered) {
    interrupt(operation, {ErrorCode::cancelled, "was cancelled"});
  }
}

void Rank::expire_overdue() {
  while (const auto operation = ledger_.overdue()) {
    interrupt(*operation, Ledger::timeout_of(base_of(*operation)));
  }
}

void Rank::interrupt(const AnyOperation& operation, const Interruption& why) {
  if (const auto* send = std::get_if<std::shared_ptr<SendOperation>>(&operation)) {
    sender_to((*send)->to).interrupt(**send, why);
  } else if (const auto* receive = std::get_if<std::shared_ptr<ReceiveOperation>>(&operation)) {
    receiver_.interrupt(**receive, why);
  } else {
    lanes_.interrupt(*std::get<std::shared_ptr<CollectiveOperation>>(operation), why);
  }
  see_to_endings();
}

void Rank::on_job_finished(Job& job) {
  if (!halted_) {
    job.report();
    see_to_endings();
  }
}

void Rank::read_frames(Port& port) {
  if (halted_) {
    return;
  }
  try {
    // In this order: a frame that was sent before the failure is there once the failure shows.
    const char* const broken = port.link().failure();
    for (int count = 0; count < frames_per_turn && !port.heard_goodbye(); ++count) {
      const Frame* frame = port.peek();
      if (frame == nullptr && broken != nullptr) {
        on_lost(port, broken);
      }
      if (frame == nullptr || router_.is_for_a_job(*frame)) {
        break;
      }
      dispatch(port, *frame);
      port.pop();
    }
  } catch (const ProtocolViolation& violation) {
    on_lost(port, violation.what());
  }
  see_to_endings();
}

void Rank::dispatch(Port& port, const Frame& frame) {
  const int peer = port.peer();
  using enum FrameKind;
  switch (head_of<FrameKind>(frame)) {
    case vote: return lanes_.on_vote(peer, frame);
    case abort: return lanes_.on_abort(peer, frame);
    case letter:
    case announcement:
    case offer: return receiver_.on_envelope(peer, frame);
    case withdraw:
      return receiver_.on_withdraw(peer,
                                   static_cast<std::uint32_t>(head_of<NoteHead>(frame).subject));
    case stalled: return receiver_.on_stalled(peer, head_of<NoteHead>(frame).value);
    case accept:
    case rewind:
    case done:
    case reject:
    case decline:
    case credit:
    case want:
    case want_any: return sender_to(peer).on_note(head_of<NoteHead>(frame), frame.body);
    case closing: return on_closing(port);
    case goodbye: return on_goodbye(port);
    case chunk: return;  // Its transfer has been abandoned.
  }
  throw ProtocolViolation("it sent a frame of no known kind");
}

void Rank::on_closing(Port& port) {
  const int peer = port.peer();
  const Error error =
      peer == router_.rank()
          ? shutdown_error()
          : failure(ErrorCode::peer_left, fmt::format("rank {} has shut down", peer), {peer});
  port.note_departure(error);
  sender_to(peer).fail_unaccepted(error);
  lanes_.on_departure(peer, error);
}

void Rank::on_goodbye(Port& port) {
  // A rank that has not begun to close says goodbye only in answer to this one's.
  const Error error = port.departure().value_or(shutdown_error());
  port.hear_goodbye();
  port.say_goodbye();
  sender_to(port.peer()).fail_all(error);
  receiver_.on_silence(port.peer(), error);
}

void Rank::on_lost(Port& port, std::string_view how) {
  const int peer = port.peer();
  const Error error =
      failure(ErrorCode::peer_lost, fmt::format("rank {} was lost: {}", peer, how), {peer});
  // One that had begun to close has done its part in every collective that can succeed.
  if (!port.departure()) {
    lanes_.fail_all(error, /*tell_others=*/true);  // They may not see the loss themselves.
  }
  port.note_departure(error);
  port.sever();
  sender_to(peer).fail_all(error);
  receiver_.on_silence(peer, error);
}

void Rank::close(std::shared_ptr<detail::State> closed) {
  if (halted_) {
    loop_.complete(*closed, nullptr);
    return;
  }
  const Error error = shutdown_error();
  lanes_.fail_all(error, /*tell_others=*/false);
  receiver_.close(error);
  announce_closing(error);
  router_.when_closed([this, closed = std::move(closed)] { loop_.complete(*closed, nullptr); });
  see_to_endings();
}

void Rank::announce_closing(const Error& reason) {
  if (!refusal_) {
    refusal_ = reason;
    for (int peer = 0; peer < router_.size(); ++peer) {
      router_.port(peer).note(FrameKind::closing);
    }
  }
}

void Rank::see_to_endings() {
  receiver_.review_own_messages();
  for (int peer = 0; refusal_ && peer < router_.size(); ++peer) {
    if (sender_to(peer).idle() && receiver_.idle(peer)) {
      router_.port(peer).say_goodbye();
    }
  }
}

void Rank::halt(const Error& error) noexcept {
  halted_ = true;
  router_.halt();
  ledger_.fail_all(error);
  // As far as the links have room. Over MPI, a peer has no other way to learn of it.
  try {
    announce_closing(error);
    for (int peer = 0; peer < router_.size(); ++peer) {
      router_.port(peer).say_goodbye();
      router_.port(peer).flush();
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): their timeouts remain
  }
}

}  // namespace antiphon
