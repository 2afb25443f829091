#pragma once

#include "actors/rank/collectives/collectives.hpp"
#include "actors/rank/diagnostics/flight_record_saver.hpp"
#include "actors/rank/diagnostics/timeout_probes.hpp"
#include "actors/rank/matching/receiver.hpp"
#include "actors/rank/matching/sender.hpp"
#include "actors/rank/membership/consensus_table.hpp"
#include "actors/rank/membership/failure_detector.hpp"
#include "actors/rank/membership/lost_ranks.hpp"
#include "actors/rank/nccl/launches.hpp"
#include "actors/rank/rank_state.hpp"
#include "actors/rank/rpc/calls.hpp"
#include "actors/rank/rpc/servers.hpp"

#include <optional>
#include <utility>
#include <vector>

namespace antiphon {

/// Owns a rank's pending operations and their deadlines, its posted receives and unexpected
/// messages, its credit, each group's queue of collectives, and what it knows of its peers.
///
/// It touches no link and runs no kernel. It sends those to the transport actors and the workers.
class RankActor {
 public:
  explicit RankActor(RankActorConfig config);

  [[nodiscard]] bool is_halted() const noexcept { return is_halted_; }

  // In rank_actor.cpp: operations and frames.
  void on(const message::Post& request);
  void on(const message::FrameArrived& arrival);
  void on(const message::ChunkArrived& arrival);
  void on(const message::RoomAvailable& news) { collectives_.resume(news.context); }
  void on(const message::CollectiveAdvanced& reply);
  void on(const message::CustomReduced& reply);
  void on(const message::FrameSent& reply) { state_.on(reply); }
  void on(const message::TransferDone& reply) { state_.transfers.on(reply); }
  void on(const message::TransferStalled& reply) { state_.transfers.on(reply); }
  void on(const message::NcclProgress& news) { launches_.on_progress(news.proposal); }
  void on(const message::Requeue& request) { receiver_.requeue(request); }
  void on(const message::GroupDropped& news);
  void on(const message::ReadDiagnostics& request);
  void on(const message::Poll& poll);

  // In rank_actor_interruptions.cpp: cancellations, timeouts and aborts.
  void on(const message::Cancel& request);
  void on(const message::Abort& request);
  void on(const message::Alarm& alarm);

  // In rank_actor_membership.cpp: peers that come and go, and this rank's own shutdown.
  void on(message::NewcomerArrived& news);
  void on(const message::NewcomerLeft& news);
  void on(const message::JoinAnswered& answer) { regroups_.on_answer(answer); }
  void on(const message::PeerConnected& news);
  void on(const message::LinkFailed& news);
  void on(const message::PeerQuiet& news);
  void on(const message::EndpointClosed& news);
  void on(const message::Close& request);
  void on(const message::Halt& halt);

  // In rank_actor_services.cpp: requests and replies.
  void on(const message::ServiceConnected& news);
  void on(const message::HandlerDone& news) { servers_.on_handler_done(*news.call); }

 private:
  void start_collective(CollectiveOperation& collective);
  /// Fails `operation` and returns true if the rank is shutting down, or its context is aborted.
  bool refuses(Operation& operation);
  void dispatch(Peer& peer, const Frame& frame);
  Sender& sender_to(PeerId peer) {
    Sender* const found = senders_.find(peer);
    return found != nullptr ? *found : senders_.add(peer, state_, launches_, peer);
  }

  void interrupt(Operation& operation, const Interruption& why);
  void time_out(Operation& operation);
  [[gnu::cold, gnu::noinline]] void on_status_request(PeerId peer, const Frame& frame);
  /// `audience` is all members on the rank that has called `abort`, and otherwise the neighbours.
  [[gnu::cold, gnu::noinline]] void abort(const message::Abort& request, Audience audience);

  [[gnu::cold, gnu::noinline]] void on_context_failure(PeerId peer, const Frame& frame);

  [[gnu::noinline]] void post_service_operation(Operation& operation);
  void interrupt_service_operation(Operation& operation, const Interruption& why);
  [[gnu::noinline]] void handle_ended_children();
  /// Returns whether `frame` is one to `dispatch`. Throws `ProtocolViolation`.
  [[gnu::noinline]] bool admit_service_frame(Peer& peer, const ServicePeer& service,
                                             const Frame& frame);
  [[gnu::cold, gnu::noinline]] void on_protocol_violation(Peer& peer, const char* violation);
  [[gnu::cold, gnu::noinline]] void handle_service_departures();

  [[gnu::noinline]] void post_membership_call(Operation& operation);
  void on_new_group();
  /// Forgets the joined peers that have gone, and that no group has.
  [[gnu::cold, gnu::noinline]] void forget_departed_peers();
  [[gnu::cold, gnu::noinline]] void on_closing(Peer& peer, ShutdownReason reason);
  [[gnu::cold, gnu::noinline]] void on_goodbye(Peer& peer, ShutdownReason reason);
  void on_lost(Peer& peer);
  void close_services_and_sleeps(const Error& error);
  [[gnu::cold, gnu::noinline]] void advance_shutdown();
  void complete_close_waiters() noexcept;
  [[nodiscard]] bool has_pending_sends(PeerId peer) const noexcept;

  RankState state_;
  Launches launches_;
  PeerMap<Sender> senders_;
  Receiver receiver_;
  Collectives collectives_;
  TimeoutProbes probes_;
  FlightRecordSaver flight_record_saver_;
  FailureDetector detector_;
  LostRanks lost_ranks_;
  Regroups regroups_;
  ConsensusTable consensus_;
  Messaging messaging_;
  ServicePeers service_peers_;
  Calls calls_;
  Servers servers_;

  /// Failures of groups with members that this rank does not know. It may not have heard of their
  /// `regroup` yet. Only the latest are kept.
  std::vector<std::pair<PeerId, StoredFrame>> early_failures_;
  bool may_forget_peers_ = false;  ///< The next poll looks for such peers.

  std::optional<Error> refusal_;         ///< Why new operations fail, once the shutdown has begun.
  Completion* close_waiters_ = nullptr;  ///< A list of those that `Close` has brought.
  bool is_halted_ = false;
};

}  // namespace antiphon
