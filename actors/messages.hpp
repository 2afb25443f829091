#pragma once

#include <antiphon/comm_hook.hpp>
#include <antiphon/diagnostics.hpp>

#include "actors/operations/collective_task.hpp"
#include "actors/operations/membership_operations.hpp"
#include "actors/operations/nccl_launch_info.hpp"
#include "actors/operations/operation.hpp"
#include "runtime/loop/address.hpp"
#include "transport/frame.hpp"
#include "transport/newcomer.hpp"
#include "transport/peer_id.hpp"
#include "transport/service_connection.hpp"
#include "transport/stored_frame.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

// Every message, grouped by the actor that receives it. `Poll`, `Alarm` and `Halt` come from the
// loop, and are in runtime/loop/loop_messages.hpp.
//
// Messages never leave the process, and never copy payload. A plain pointer or span in a message is
// lent to the receiver. Messages are delivered in the order in which they were sent, and futures
// complete only when no message is pending.

namespace antiphon {

class Endpoint;
struct ServedCall;

namespace nccl {
class LaunchStatus;
}  // namespace nccl

/// Why a rank shuts down.
enum class ShutdownReason : std::uint8_t {
  normal,
  program_failed,  ///< By an exception, or `Runtime::shutdown_as_failed`.
  runtime_failed,  ///< The library cannot go on, as when it is out of memory.
  undelivered,     ///< The shutdown timeout passed while messages to this peer were pending.
  process_exit,    ///< By `exit(0)`. Peers are told `normal` or `undelivered` instead.
};

/// What the actors report in answer to `ReadDiagnostics`. Each adds its own part.
struct Diagnostics {
  bool wants_records = false;
  Counters counters;
  std::vector<OperationRecord> records;
  bool all_said_goodbye = true;
  bool has_lost_a_peer = false;
};

/// Names a transfer of a large message, or a download from a GPU. The rank actor chooses it.
using TransferId = std::uint64_t;

/// The endpoints that a worker may use, by peer id. Null for a peer that is not connected.
using EndpointTable = std::vector<Endpoint*>;

namespace message {

// To the rank actor, from the API.

/// Starts an operation, which keeps itself alive until its future is ready.
struct Post : HandledAfterHalt {
  Operation* operation = nullptr;
};

struct Cancel {
  std::shared_ptr<Operation> operation;
};

/// Makes a message that was received, but never seen by the program, unmatched again.
struct Requeue {
  PeerId source = 0;
  std::uint64_t arrival = 0;  ///< Its old place in the order of arrival.
  std::shared_ptr<const StoredFrame> frame;
};

/// `Group::abort`
struct Abort {
  std::shared_ptr<const Members> members;
  Context context = world_context;
  std::optional<Error> error;
  bool is_routine = false;  ///< It is part of a healthy program, and is not logged as a warning.
  /// All members are told even if the group has been aborted before. The news of that abort may
  /// have been lost with its sender and with the neighbours that should have passed it on.
  bool must_repeat = false;
};

/// The program has no handle or operation of this group left.
struct GroupDropped {
  Context context = world_context;
};

/// Begins the shutdown. `closed` completes once every peer has all that this rank owes it.
struct Close : HandledAfterHalt {
  Completion* closed = nullptr;
  ShutdownReason reason = ShutdownReason::normal;
};

/// Goes to the transport actors too.
struct ReadDiagnostics : HandledAfterHalt {
  Diagnostics* result = nullptr;
};

// To the rank actor, from a listener for newcomers, or from the thread of `join_job`.

struct NewcomerArrived {
  std::shared_ptr<Newcomer> newcomer;
};

/// A newcomer's connection has closed. It may have been admitted before.
struct NewcomerLeft {
  PeerName name{};
};

/// This process has been admitted, or refused with `error`.
struct JoinAnswered {
  std::uint64_t serial = 0;  ///< The `JoinOperation`'s.
  std::optional<Error> error;
  std::shared_ptr<const OwnPorts> ports;
  std::vector<std::byte> welcome;
};

// To the rank actor, from a service's listener, a channel's attempt to connect, or a server's
// dispatcher.

/// A client has connected, or an attempt to connect to a server has ended.
struct ServiceConnected {
  std::shared_ptr<Operation> owner;  ///< The server or the channel. Null if it has been destroyed.
  std::shared_ptr<const ServiceConnection> connection;  ///< Null after an `error`.
  std::optional<Error> error;
};

/// The call has its reply or its error, or its request has been dropped.
struct HandlerDone {
  std::shared_ptr<ServedCall> call;
};

// To the rank actor, from a transport actor.

/// Answers `Connect`, or tells that a peer has connected by itself.
struct PeerConnected : HandledAfterHalt {
  PeerId peer = 0;
  Endpoint* endpoint = nullptr;  ///< The rank actor only passes it on to workers.
};

/// A frame that is not a chunk. It stays on its link until `ReleaseFrame`.
struct FrameArrived {
  PeerId peer = 0;
  std::uint64_t number = 0;  ///< How many frames have come before it on that link.
  const Frame* frame = nullptr;
};

/// A collective's chunk is at the front of a link, for a worker to take or for `ReleaseFrame`.
struct ChunkArrived {
  PeerId peer = 0;
  std::uint64_t number = 0;
  Context context = world_context;
};

/// A link has room for the chunk that a collective is waiting to send.
struct RoomAvailable {
  Context context = world_context;
};

/// Answers `SendFrame::notify` and `NotifyWhenSent`.
struct FrameSent {
  PeerId peer = 0;
  bool has_left = false;                 ///< If false, the frame will never leave the process.
  std::shared_ptr<Operation> operation;  ///< Not owned if the frame had left already.
};

/// No more frames will come from `peer`.
struct LinkFailed {
  PeerId peer = 0;
  LinkFailure failure;
};

/// Answers `Heartbeat`, for a peer whose count has changed.
struct PeerQuiet {
  PeerId peer = 0;
  int heartbeats = 0;  ///< For how many heartbeats in a row nothing has come from it.
};

/// Both ends have sent their last frame, and this end's has left the process.
struct EndpointClosed {
  PeerId peer = 0;
};

struct TransferDone {
  TransferId id = 0;
  std::optional<Error> error;
};

/// Answers `CheckTransfer`, if nothing has come from the transfer's sender since the last check.
struct TransferStalled {
  TransferId id = 0;
};

/// An NCCL launch has news in its `LaunchStatus`.
struct NcclProgress {
  std::uint64_t proposal = 0;  ///< The sequence number that this rank has proposed for the launch.
};

// To the rank actor, from a worker.

/// Answers `AdvanceCollective`, and returns the task.
struct CollectiveAdvanced {
  Context context = world_context;
  Progress progress = Progress::blocked;
  std::optional<Error> error;
};

/// Answers `ReduceCustom`.
struct CustomReduced {
  std::shared_ptr<CollectiveOperation> collective;
  std::optional<Error> error;
};

}  // namespace message

using RankAddress =
    Address<message::Post, message::Cancel, message::Requeue, message::Abort, message::GroupDropped,
            message::Close, message::ReadDiagnostics, message::NewcomerArrived,
            message::NewcomerLeft, message::JoinAnswered, message::ServiceConnected,
            message::HandlerDone, message::PeerConnected, message::FrameArrived,
            message::ChunkArrived, message::RoomAvailable, message::FrameSent, message::LinkFailed,
            message::PeerQuiet, message::EndpointClosed, message::TransferDone,
            message::TransferStalled, message::NcclProgress, message::CollectiveAdvanced,
            message::CustomReduced, message::Poll, message::Alarm, message::Halt>;

namespace message {

// To a transport actor.

struct Connect : HandledAfterHalt {
  PeerId peer = 0;
};

/// Lets the transport accept links from joined peers.
struct OpenPorts {
  std::shared_ptr<Ports> ports;
};

/// Makes the transport serve a joined peer at `contact`, or a service peer over `link`. `Connect`
/// follows.
struct AddPeer {
  PeerId peer = 0;
  std::shared_ptr<const Contact> contact;
  std::shared_ptr<ServiceLink> link;
};

/// Frees the link to such a peer, which has gone. Neither actor mentions that peer again.
struct RemovePeer {
  PeerId peer = 0;
};

/// Sends a frame that is not a chunk. `body` is lent until this message has been handled.
struct SendFrame : HandledAfterHalt {
  PeerId peer = 0;
  bool is_last = false;  ///< Later frames to that peer are dropped.
  AnyHeader header;
  Bytes body;
  std::shared_ptr<const void> body_owner;  ///< Null if `body` is the program's.
  /// If set, the rank actor gets `FrameSent` once the frame has left the process.
  Operation* notify = nullptr;
};

/// Asks for `FrameSent` once all frames so far to `peer` have left the process.
struct NotifyWhenSent {
  PeerId peer = 0;
  Operation* operation = nullptr;
};

/// Removes frame `number` from its link, unless a worker has done so.
struct ReleaseFrame {
  PeerId peer = 0;
  std::uint64_t number = 0;
  bool is_last = false;  ///< Nothing more is read from that link.
};

/// Gives up on a peer: drops the frames that are queued for it, and sends only `last_frame`.
struct Disconnect {
  PeerId peer = 0;
  std::shared_ptr<const StoredFrame> last_frame;
};

/// The peer is known to have exited. If its link would not show that, the actor sends `LinkFailed`
/// once the frames that have arrived are used up.
struct ExpectLinkFailure {
  PeerId peer = 0;
};

/// Sends a heartbeat frame on each link that has carried nothing since the last `Heartbeat`.
struct Heartbeat {};

/// Sends a large message as the chunks of `stream`. The transfer ends only by `CancelTransfer` or a
/// failure, since the receiver may read its buffers in place until it confirms the message.
struct StartSend {
  TransferId id = 0;
  std::uint64_t stream = 0;
  std::shared_ptr<SendOperation> send;
  bool is_to_same_gpu = false;  ///< The receiver's buffer is on the GPU of `send`.
};

/// Fills `parts` from the chunks of the stream `id`, or else from `eager_data`.
struct StartReceive {
  TransferId id = 0;
  PeerId peer = 0;
  Operation* receive = nullptr;
  std::span<const Buffer> parts;
  std::optional<Bytes> eager_data;
  std::shared_ptr<const void> owner;  ///< Keeps those three alive.
};

/// Copies small buffers of an operation, end to end, into its `GpuCall::downloaded`.
struct StartDownload {
  TransferId id = 0;
  std::shared_ptr<Operation> operation;
  std::span<const ConstBuffer> parts;
};

/// After this the transfer touches no buffer, and peers discard their zero-copy reads in progress.
struct CancelTransfer {
  TransferId id = 0;
};

struct CheckTransfer {
  TransferId id = 0;
};

/// The last message. It closes the links.
struct CloseTransport : HandledAfterHalt {
  bool all_said_goodbye = false;
};

}  // namespace message

using TransportAddress =
    Address<message::Connect, message::OpenPorts, message::AddPeer, message::RemovePeer,
            message::SendFrame, message::NotifyWhenSent, message::ReleaseFrame, message::Disconnect,
            message::ExpectLinkFailure, message::Heartbeat, message::StartSend,
            message::StartReceive, message::StartDownload, message::CancelTransfer,
            message::CheckTransfer, message::CloseTransport, message::ReadDiagnostics,
            message::Poll, message::Halt>;

namespace message {

// To NCCL's transport actor.

/// Launches an operation, after all earlier launches. The actor reports through `status`.
struct NcclLaunch {
  LaunchInfo info;
  std::shared_ptr<Operation> operation;
  std::size_t count = 0;          ///< For a receive: the elements of its message.
  std::uint64_t host_factor = 0;  ///< For a PREMUL_SUM: the bits of a factor from the host.
  std::uint64_t attempt = 0;      ///< `GpuCall::attempt`
  std::shared_ptr<nccl::LaunchStatus> status{};  // NOLINT(readability-redundant-member-init)
};

/// Aborts the communicators of `key` up to `generation`.
struct NcclAbort {
  std::uint64_t key = 0;
  std::uint32_t generation = 0;
};

}  // namespace message

using NcclAddress = Address<message::NcclLaunch, message::NcclAbort, message::Halt>;

namespace message {

// To the worker on the loop, which runs the built-in kernels.

/// Lends a collective, and the endpoints that it needs, for one slice of work.
struct AdvanceCollective {
  CollectiveTask* task = nullptr;
  CollectiveInbox* inbox = nullptr;
  const EndpointTable* endpoints = nullptr;
  /// A signature frame that is still on its link. If the task cannot use it, it goes into `inbox`.
  const Frame* frame = nullptr;
  PeerId frame_source = 0;
  /// How many times the worker may look for a signature frame on a shared-memory link, before it
  /// answers that the task is blocked.
  int link_polls = 0;
  RankAddress reply_to;
};

/// Makes the links and the peers let go of the buffers of a chunked collective that has not ended.
struct CloseCollective {
  std::shared_ptr<CollectiveOperation> collective;  ///< Is kept alive for `task`.
  std::shared_ptr<CollectiveTask> task;
};

// To a worker off the loop, which runs users' code.

/// Applies a user's function to the collective's `custom_operands`.
struct ReduceCustom {
  std::shared_ptr<CollectiveOperation> collective;
  std::shared_ptr<const detail::CustomReduction> function;
  std::shared_ptr<CompletionGuard> guard;
  RankAddress reply_to;
};

/// Calls one member of a comm hook. The bucket brings the hook's state.
struct RunHook {
  const CommHook* hook = nullptr;
  Future<void> (CommHook::*member)(GradBucket) const = nullptr;
  GradBucket* bucket = nullptr;
  std::optional<Future<void>>* result = nullptr;
};

// To the worker pool, which passes `ReduceCustom` on to an idle worker.

/// Lets go of a user's function off the loop, since its destructor is a user's code too.
struct DestroyFunction {
  std::shared_ptr<CollectiveOperation> collective;
  std::shared_ptr<const detail::CustomReduction> function;
};

}  // namespace message

using WorkerAddress = Address<message::AdvanceCollective, message::CloseCollective>;
using UserCodeWorkerAddress = Address<message::ReduceCustom, message::RunHook>;
using WorkerPoolAddress = Address<message::ReduceCustom, message::DestroyFunction>;

}  // namespace antiphon
