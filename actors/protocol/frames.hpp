#pragma once

#include <antiphon/envelope.hpp>
#include <antiphon/error.hpp>

#include "actors/interruption.hpp"
#include "actors/protocol/codec.hpp"
#include "actors/protocol/context.hpp"
#include "actors/protocol/signature.hpp"
#include "transport/link.hpp"
#include "transport/shm/heap.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

// The heads of all frames that ranks exchange. docs/architecture.md shows them in use.
//
// Every frame is taken off its link as soon as it is at the front, whatever the receiving program
// is doing, so no frame ever waits behind one that is not wanted. What bounds the receiver's
// memory is that senders keep to credit (messages) and to a window (collectives).

namespace antiphon {

/// Ranks refuse to join unless they have the same.
inline constexpr int protocol_version = 7;

enum class FrameKind : std::uint8_t {
  chunk,          ///< `ChunkHeader`
  vote,           ///< `VoteHead`
  abort,          ///< `AbortHead`
  member_exited,  ///< `AbortHead`: finish the present collective if possible, and fail the rest.

  // From a sender of messages.
  letter,     ///< `EnvelopeHeader`. The data follows the shapes.
  postcards,  ///< `EnvelopeHeader`. Letters of one part that differ only in their data, end to end.
  announcement,  ///< `EnvelopeHeader`. The data waits for an `accept`.
  offer,         ///< `EnvelopeHeader`. An announcement beyond the credit, to take or to `decline`.
  withdraw,      ///< `NoteHead`: message `subject` will not come after all.
  stalled,       ///< `NoteHead`: the next message needs the credit limit to be `value`.

  // From a receiver of messages.
  accept,    ///< `NoteHead`: send message `subject` as stream `value`, or by the body's `Proposal`.
  rewind,    ///< `NoteHead`: stop sending message `subject`; it will be accepted again.
  done,      ///< `NoteHead`: message `subject` has arrived.
  reject,    ///< `NoteHead`: message `subject` failed with the code `value` and the body's reason.
  decline,   ///< `NoteHead`: keep the offered message `subject` in its place.
  credit,    ///< `NoteHead`: the cost of all envelopes so far may reach `value`.
  want,      ///< `NoteHead`: a receive is waiting in context `subject` for the tag `value`.
  want_any,  ///< `NoteHead`: the same, for any tag.

  // In `closing` and `goodbye`, `value` is the sender's `ShutdownReason`.
  closing,  ///< `NoteHead`: this rank posts nothing more, but still delivers what it has sent.
  goodbye,  ///< `NoteHead`: the last frame on this link.

  heartbeat,  ///< `NoteHead`
  rally,      ///< `NoteHead`: collectives have begun, so make the links that carry the news.
  obituary,   ///< `NoteHead`: peer `subject` has met the fate `value`, as the body says.
  revoke,     ///< `AbortHead`: a member has called `abort`.
  inquiry,    ///< `InquiryHead`
  testimony,  ///< `InquiryHead`. The body is the sender's last call, and its error if it has one.

  // `CouncilHead`, for agreeing on a smaller group.
  summons,   ///< From the chair: it is waiting for a petition, or for the decision.
  petition,  ///< To the chair: the sender has called `shrink`, and accepted any motion here.
  motion,    ///< From the chair.
  assent,    ///< To the chair.
  decision,  ///< From anybody who knows it.
  impasse,   ///< From the chair: too few members are left.

  // Among the members of an NCCL launch.
  nccl_stamp,  ///< `NoteHead`: from a message's sender: launch `subject` has the stamp `value`.
  nccl_id,     ///< `NoteHead`: the body names the new communicator of launch `subject`.
  nccl_done,   ///< `NoteHead`: launch `subject` has landed on a block of ranks, as in a vote.
  nccl_off,    ///< `OffHead`
};

/// What a chunk belongs to.
struct StreamId {
  bool collective = false;
  std::uint64_t number = 0;  ///< A context, or a number that the receiver chose.

  friend auto operator<=>(const StreamId&, const StreamId&) = default;
};

/// Data that the receiver is known to be waiting for: in the body, or on loan.
struct ChunkHeader {
  FrameKind kind = FrameKind::chunk;
  std::uint8_t collective = 0;
  std::array<std::uint8_t, 6> reserved{};
  std::uint64_t stream = 0;
  std::uint64_t segment = 0;
  Loan loan;  ///< Of no bytes if the data is in the body.

  [[nodiscard]] StreamId stream_id() const noexcept { return {collective != 0, stream}; }
};

/// One step of the agreement that opens a collective. It speaks for the sender's block of ranks.
/// The body is a small collective's data, or the dispute.
struct VoteHead {
  static constexpr std::uint8_t on_host = 1;
  static constexpr std::uint8_t on_gpu = 2;

  FrameKind kind = FrameKind::vote;
  std::uint8_t disputed = 0;
  std::uint8_t can_lend = 0;
  std::uint8_t whereabouts = on_host;  ///< Of the block's data: one of those bits, or both.
  std::array<std::uint8_t, 4> reserved{};
  Context context = 0;
  Signature signature;
};

/// The sender has given up on a context's collectives. The body is the group's members unless it
/// is the world, and then the error.
struct AbortHead {
  FrameKind kind = FrameKind::abort;
  std::array<std::uint8_t, 3> reserved{};
  std::uint32_t member_count = 0;
  Context context = 0;
};

/// Asks a rank what it is doing, because an operation of `context` has timed out; or answers.
struct InquiryHead {
  FrameKind kind = FrameKind::inquiry;
  Standing standing = Standing::silent;
  std::array<std::uint8_t, 6> reserved{};
  std::uint64_t inquest = 0;
  Context context = 0;
  Context base_context = 0;  ///< That of the group, without the key.
  std::uint64_t number = 0;  ///< The collective's, if it has one.
};

/// The body, if any, has a `Seat` for each member of the group.
struct CouncilHead {
  FrameKind kind = FrameKind::summons;
  std::array<std::uint8_t, 7> reserved{};
  Context council = 0;
  std::uint64_t ballot = 0;  ///< Orders the motions. 0 is none.
};

/// A launch has failed, and the communicators of its clique and generation are being aborted. The
/// body is the error.
struct OffHead {
  FrameKind kind = FrameKind::nccl_off;
  std::array<std::uint8_t, 3> reserved{};
  std::uint32_t generation = 0;
  std::uint64_t clique = 0;
  std::uint64_t launch = 0;
};

/// The body begins with the shapes of the parts after the first. An announcement of one part that
/// NCCL could carry has the identity of its GPU there instead.
struct EnvelopeHeader {
  FrameKind kind = FrameKind::letter;
  std::uint8_t oldest = 0;  ///< For an offer: no earlier message of its context is held back.
  std::uint16_t part_count = 0;
  std::uint32_t id = 0;  ///< Tells apart the sender's messages that are under way. May wrap.
  Context context = 0;
  Context base_context = 0;  ///< That of the group, without the key.
  Tag tag;
  Shape first_part;
};

/// The most that one frame has. Beyond this, the frame's own cost no longer shows
/// (`antiphon-bench --scenarios server_rate`).
inline constexpr std::size_t max_postcards = 64;

struct NoteHead {
  FrameKind kind = FrameKind::goodbye;
  std::array<std::uint8_t, 7> reserved{};
  std::uint64_t subject = 0;
  std::uint64_t value = 0;
};

/// What an envelope with such a body takes out of the sender's credit. The constant stands for
/// the receiver's bookkeeping.
constexpr std::uint64_t envelope_cost(std::size_t body_bytes) noexcept { return 256 + body_bytes; }

template <class Head>
Head header_of(const Frame& frame) {
  Bytes bytes = frame.header;
  return take<Head>(bytes);
}

inline bool is_chunk(const Frame& frame) noexcept {
  return frame.header.size() == sizeof(ChunkHeader) &&
         static_cast<FrameKind>(frame.header.front()) == FrameKind::chunk;
}

}  // namespace antiphon
