#pragma once

#include <antiphon/envelope.hpp>

#include "actors/protocol/codec.hpp"
#include "actors/protocol/context.hpp"
#include "actors/protocol/signature.hpp"
#include "transport/frame.hpp"
#include "transport/peer_id.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

// The headers of all frames that ranks exchange.
//
// A frame is taken off its link as soon as it is at the front, whatever the receiving program is
// doing, so no frame waits behind one that is not wanted. The receiver's memory is bounded because
// senders keep to their credit (messages) and to a window (collectives).

namespace antiphon {

/// Ranks refuse to join unless they have the same version.
inline constexpr int protocol_version = 12;

/// The first byte of every header. Each comment names the header, and says what its fields mean.
enum class FrameKind : std::uint8_t {
  chunk,  ///< `ChunkHeader`

  // Collectives.
  signature,          ///< `SignatureHeader`
  collective_failed,  ///< `ContextHeader`: the sender has given up on the context's collectives.
  member_exited,  ///< `ContextHeader`: finish the running collective if possible; fail the rest.

  // From the sender of a message.
  eager,          ///< `EnvelopeHeader`. The data is in the body.
  ready_to_send,  ///< `EnvelopeHeader`. The data waits for `clear_to_send`, unless it is
                  ///< `speculative`.
  offer,          ///< `EnvelopeHeader`. A ready-to-send without credit: take it now, or `decline`.
  withdraw,       ///< `ControlHeader`: message `subject` will not be sent after all.
  out_of_credit,  ///< `ControlHeader`: the next message needs a credit limit of `value`.

  // From the receiver of a message.
  clear_to_send,  ///< `ControlHeader`: send message `subject` as stream `value`. If the receive is
                  ///< on a GPU, the body is that GPU's identity.
  clear_to_launch,  ///< `ControlHeader`: send message `subject` by NCCL. The body is a `GpuInfo`.
  rewind,           ///< `ControlHeader`: stop sending message `subject`; it is unmatched again.
  received,  ///< `ControlHeader`: message `subject` has arrived. `value` is 1 if a receive was
             ///< already posted when its envelope came, and was not a discard.
  reject,    ///< `ControlHeader`: message `subject` failed with code `value` and the body's reason.
  decline,   ///< `ControlHeader`: no receive takes the offered message `subject`.
  credit,    ///< `ControlHeader`: the total cost of all envelopes may reach `value`.
  want,      ///< `ControlHeader`: a receive in context `subject` waits for the tag `value`.
  want_any,  ///< `ControlHeader`: a receive in context `subject` waits for any tag.

  // Membership. In `closing` and `goodbye`, `value` is the sender's `ShutdownReason`.
  closing,    ///< `ControlHeader`: the sender posts nothing more, but delivers what it has posted.
  goodbye,    ///< `ControlHeader`: the last frame on this link.
  heartbeat,  ///< `ControlHeader`
  connect_neighbours,  ///< `ControlHeader`: make the links over which `peer_down` spreads.
  peer_down,           ///< `ControlHeader`: the peer with the name `subject` has the `PeerState`
                       ///< `value`, as the body explains.
  abort,               ///< `ContextHeader`: a member has called `abort`.

  // Diagnostics.
  status_request,  ///< `StatusHeader`
  status_reply,    ///< `StatusHeader`. The body has the sender's last call, and any error.

  vote,  ///< `VoteHeader`

  // The consensus behind `regroup`, and behind `agree` after a failure. All have a
  // `ConsensusHeader`.
  prepare,    ///< The sender waits for the decision. The leader also waits for a promise.
  promise,    ///< To the leader: the sender has made its call, and has accepted this proposal.
  propose,    ///< From the leader.
  accepted,   ///< To the leader.
  decided,    ///< From any member that knows the decision.
  no_quorum,  ///< From the leader: too few members are left.

  // Among the members of an NCCL launch. Each member knows a launch by the sequence number that it
  // has proposed. In these `ControlHeader`s, `subject` is by default the proposal of the rank
  // that receives the frame.
  nccl_proposal,      ///< From the sender of a message, whose own proposal is `value`.
  nccl_withdraw,      ///< The rank withdraws its own proposal `subject`. The body is the error.
  nccl_query_called,  ///< Has the collective of context `subject` been called?
                      ///< `value` is the asking rank's proposal, and the body is a sequence number.
  nccl_not_called_yet,  ///< The answer, if it is no: the rank will propose a number above `value`.
  nccl_id,              ///< The body is the unique id for the launch's communicator.
  nccl_done,            ///< The launch has completed on a block of ranks.
  nccl_abort,           ///< `NcclAbortHeader`

  // Requests and replies. In these `ControlHeader`s, `subject` is the context of the server's
  // group, and `value` is the call's id.
  call_cancelled,  ///< From the client: it no longer waits for the reply.
  call_ended,  ///< From the server. The body is the call's failure, or nothing for an empty reply.
};

struct ControlHeader {
  FrameKind kind = FrameKind::goodbye;
  std::array<std::uint8_t, 7> reserved{};
  std::uint64_t subject = 0;
  std::uint64_t value = 0;
};

/// A piece of a large message or collective, which the receiver is known to be waiting for.
struct ChunkHeader {
  FrameKind kind = FrameKind::chunk;
  std::uint8_t is_collective = 0;
  std::uint8_t is_cuda_ipc = 0;  ///< The body is a `Loan` of device memory, which has the data.
  std::array<std::uint8_t, 5> reserved{};
  /// A collective's context, or the number that a message's receiver has chosen.
  std::uint64_t stream = 0;
  std::uint64_t segment = 0;
  Loan loan;  ///< For a zero-copy chunk. It has no bytes if the data is in the body.
};

/// No message has this stream. Its frames have a `CudaIpcControl` as their segment.
inline constexpr std::uint64_t cuda_ipc_stream = 0;

enum class CudaIpcControl : std::uint8_t {
  offer,      ///< The body is an `IpcExport`.
  accept,     ///< The reading rank has opened the offered memory.
  give_back,  ///< The reading rank's GPU has read the header's `loan`.
};

/// One step of the signature check that opens a collective. It summarises the signatures of the
/// sender's subtree. The body is a small collective's inline payload, or else a `MismatchReport`.
struct SignatureHeader {
  static constexpr std::uint8_t host_memory = 1;
  static constexpr std::uint8_t device_memory = 2;
  /// Peers can map the block's buffers, which are from `allocate`.
  static constexpr std::uint8_t by_mapping = 1;
  /// The block's ranks can read all others by CMA, and peers can read the block's buffers.
  static constexpr std::uint8_t by_cma = 2;

  FrameKind kind = FrameKind::signature;
  std::uint8_t has_report = 0;
  std::uint8_t zero_copy_methods = 0;       ///< `by_mapping`, `by_cma`, both or neither.
  std::uint8_t memory_kinds = host_memory;  ///< Of the block's data: one of the two bits, or both.
  std::array<std::uint8_t, 4> reserved{};
  Context context = 0;
  Signature signature;
};

/// Tells of a context's failure. The body lists the members' names, unless the group is the world,
/// and then has the error.
struct ContextHeader {
  FrameKind kind = FrameKind::collective_failed;
  std::uint8_t is_routine = 0;  ///< As in `message::Abort`.
  std::array<std::uint8_t, 2> reserved{};
  std::uint32_t member_count = 0;
  Context context = 0;
};

/// The body begins with the shapes of the parts after the first. If the message has one part and
/// NCCL could carry it, a ready-to-send has the identity of the sender's GPU there instead.
struct EnvelopeHeader {
  /// For an offer: no earlier message of its context is held back.
  static constexpr std::uint8_t oldest = 1;
  /// For a ready-to-send: its chunks follow at once, as `speculative_stream`. If no receive is
  /// posted for the message, the receiver drops them, and answers `rewind`.
  static constexpr std::uint8_t speculative = 2;

  FrameKind kind = FrameKind::eager;
  std::uint8_t flag = 0;  ///< `oldest`, `speculative` or 0.
  std::uint16_t part_count = 0;
  std::uint32_t id = 0;  ///< Distinguishes the sender's pending messages. It may wrap.
  Context context = 0;
  Context base_context = 0;
  Tag tag;
  Shape first_part;
};

/// The stream of a message whose sender does not wait for clear-to-send. It differs from all
/// streams that a receiver chooses.
constexpr std::uint64_t speculative_stream(PeerName sender, std::uint32_t id) noexcept {
  return (std::uint64_t{1} << 63U) | (static_cast<std::uint64_t>(sender) << 32U) | id;
}

/// How far a rank has come in an operation that is about to time out on another rank.
enum class OperationStatus : std::uint8_t {
  no_reply,
  not_called,
  pending,
  failed,              ///< Its group or key has failed already.
  waiting_for_stream,  ///< It has made the call, but its CUDA stream has not come that far.
};

struct StatusHeader {
  FrameKind kind = FrameKind::status_request;
  OperationStatus status = OperationStatus::no_reply;
  std::array<std::uint8_t, 6> reserved{};
  std::uint64_t probe = 0;  ///< Ties the reply to its request.
  Context context = 0;
  Context base_context = 0;
  std::uint64_t number = 0;  ///< The collective's or the decision's, if it has one.
};

/// One step of an `agree`. It has the combined votes of the sender's block of ranks.
struct VoteHeader {
  FrameKind kind = FrameKind::vote;
  std::uint8_t votes = 0;
  std::array<std::uint8_t, 6> reserved{};
  Context sequence = 0;
  std::uint64_t number = 0;
};

/// The body has `report_count` reports on the members, and then a proposed value of `value_bytes`.
/// In a promise, the sender's input follows.
struct ConsensusHeader {
  FrameKind kind = FrameKind::prepare;
  std::uint8_t reserved = 0;
  std::uint16_t report_count = 0;
  std::uint32_t value_bytes = 0;
  Context sequence = 0;
  std::uint64_t number = 0;  ///< Of the decision, in its sequence.
  std::uint64_t ballot = 0;  ///< Orders the proposals. 0 means none.
};

/// A launch has failed, and the communicators with its key and generation are being aborted. The
/// body is the error.
struct NcclAbortHeader {
  FrameKind kind = FrameKind::nccl_abort;
  std::array<std::uint8_t, 3> reserved{};
  std::uint32_t generation = 0;
  std::uint64_t communicator_key = 0;
  std::uint64_t proposal = 0;  ///< The receiver's, or 0 if the sender does not know it.
};

/// A copy of any of these headers.
class AnyHeader {
 public:
  AnyHeader() = default;
  template <class Header>
  explicit AnyHeader(const Header& header) noexcept : size_(sizeof header) {
    static_assert(sizeof header <= sizeof bytes_);
    std::memcpy(bytes_.data(), &header, sizeof header);
  }

  /// Builds the header that `make` returns in place.
  template <class Make, class Header = std::invoke_result_t<Make>>
  Header& emplace(Make make) noexcept {
    static_assert(sizeof(Header) <= sizeof bytes_);
    size_ = sizeof(Header);
    return *new (bytes_.data()) Header(make());
  }

  [[nodiscard]] Bytes bytes() const noexcept { return {bytes_.data(), size_}; }

 private:
  alignas(EnvelopeHeader) std::array<std::byte, sizeof(EnvelopeHeader)> bytes_{};
  std::uint8_t size_ = 0;
};

/// Throws `ProtocolViolation` if the frame's header is too short.
template <class Header>
Header header_of(const Frame& frame) {
  Bytes bytes = frame.header;
  return take<Header>(bytes);
}

inline bool is_signature_of(Context context, const Frame& frame) {
  return frame.header.size() == sizeof(SignatureHeader) &&
         header_of<FrameKind>(frame) == FrameKind::signature &&
         header_of<SignatureHeader>(frame).context == context;
}

inline bool is_chunk(const Frame& frame) noexcept {
  return frame.header.size() == sizeof(ChunkHeader) &&
         static_cast<FrameKind>(frame.header.front()) == FrameKind::chunk;
}

inline bool is_cuda_ipc(const Frame& chunk) {
  return header_of<ChunkHeader>(chunk).is_cuda_ipc != 0;
}

}  // namespace antiphon
