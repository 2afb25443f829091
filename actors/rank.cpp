#include "actors/rank.hpp"

#include <algorithm>
#include <utility>

namespace antiphon {
namespace {

/// How many frames one peer may have handled before the others get a turn.
constexpr int frames_per_turn = 32;

Departure own_departure() { return {ErrorCode::shutdown, "the runtime has shut down"}; }

}  // namespace

Rank::Rank(Router& router, Loop& loop, std::shared_ptr<const Team> world)
    : router_(router),
      loop_(loop),
      ledger_(loop),
      senders_(static_cast<std::size_t>(router.size())),
      receiver_(router, ledger_, sender_to(router.rank())),
      lanes_(router, ledger_, std::move(world)) {}

Error Rank::shutdown_error() { return failure(ErrorCode::shutdown, own_departure().what_happened); }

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

std::optional<int> Rank::awaited_peer(const AnyOperation& operation) {
  if (const auto* receive = std::get_if<std::shared_ptr<ReceiveOperation>>(&operation)) {
    const auto sources = (*receive)->from.ranks();
    return sources.size() == 1 ? std::optional(sources.front()) : std::nullopt;
  }
  if (const auto* collective = std::get_if<std::shared_ptr<CollectiveOperation>>(&operation)) {
    const Team& team = *(*collective)->team;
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
    const LinkFailure* const broken = port.link().failure();
    for (int count = 0; count < frames_per_turn && !port.heard_goodbye(); ++count) {
      const Frame* frame = port.peek();
      if (frame == nullptr && broken != nullptr) {
        on_lost(port, *broken);
      }
      if (frame == nullptr || router_.is_for_a_job(*frame)) {
        break;
      }
      dispatch(port, *frame);
      port.pop();
    }
  } catch (const ProtocolViolation& violation) {
    on_lost(port, {violation.what()});
  }
  receiver_.review_own_messages();
  see_off(port);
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
  port.note_departure(peer == router_.rank() ? own_departure()
                                             : Departure{ErrorCode::peer_left, "has shut down"});
  sender_to(peer).fail_unaccepted();
  lanes_.on_departure(peer);
}

void Rank::on_goodbye(Port& port) {
  // A rank that has not begun to close says goodbye only in answer to this one's.
  if (!port.departure()) {
    port.note_departure(own_departure());
  }
  port.hear_goodbye();
  port.say_goodbye();
  sender_to(port.peer()).fail_all();
  receiver_.on_silence(port.peer());
}

void Rank::on_lost(Port& port, const LinkFailure& failure) {
  const int peer = port.peer();
  // One that had begun to close has done its part in every collective that can succeed.
  const bool was_closing = port.departure().has_value();
  const bool has_left = failure.code == ErrorCode::peer_left;
  const char* const what_happened = has_left ? "has shut down, or died: "
                                    : failure.code == ErrorCode::peer_lost ? "was lost: "
                                                                           : "cannot be called: ";
  port.note_departure({failure.code, what_happened + failure.reason});
  port.sever();
  if (!was_closing) {
    has_left ? lanes_.on_departure(peer) : lanes_.on_loss(peer);
  }
  sender_to(peer).fail_all();
  receiver_.on_silence(peer);
}

void Rank::close(std::shared_ptr<detail::State> closed) {
  if (halted_) {
    loop_.complete(*closed, nullptr);
    return;
  }
  const Error error = shutdown_error();
  refusal_ = error;
  lanes_.fail_all(error);
  receiver_.close(error);
  router_.when_closed([this, closed = std::move(closed)] { loop_.complete(*closed, nullptr); });
  see_to_endings();
}

void Rank::see_to_endings() {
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
  halted_ = true;
  router_.halt();
  ledger_.fail_all(error);
  // As far as the links have room. Over MPI, a peer has no other way to learn of it.
  try {
    refusal_ = refusal_.value_or(error);
    router_.for_each_open_port([](Port& port) {
      port.say_closing();
      port.say_goodbye();
      port.flush();
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): their timeouts remain
  }
}

}  // namespace antiphon
