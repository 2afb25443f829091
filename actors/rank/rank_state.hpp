#pragma once

#include "actors/rank/diagnostics/flight_record_file.hpp"
#include "actors/rank/failed_contexts.hpp"
#include "actors/rank/membership/peer_directory.hpp"
#include "actors/rank/membership/peer_table.hpp"
#include "actors/rank/request_table.hpp"
#include "actors/rank/transfer_table.hpp"
#include "runtime/system/log.hpp"
#include "runtime/system/settings.hpp"

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace antiphon {

/// What the rank actor is started with.
struct RankActorConfig {
  RankAddress self;
  WorkerAddress worker;
  WorkerPoolAddress worker_pool;
  NcclAddress nccl;
  std::vector<PeerTable::TransportInfo> transports;
  std::vector<std::size_t> transport_of_peer;
  std::shared_ptr<const Members> world;
  PeerName first_name{};  ///< Of the world's rank 0.
  int processors = 0;     ///< How many this machine has.
  Settings settings;
  std::shared_ptr<Heap> heap;
  Log log;
  std::optional<Trace> trace;
  std::optional<FlightRecordFile> flight_record_file;
};

/// The part of the rank actor's state that its matching, collectives and membership all use. No
/// other actor can reach it.
struct RankState {
  explicit RankState(RankActorConfig config);

  [[nodiscard]] TimePoint now() const noexcept { return self.loop().clock().now(); }
  void set_alarm(TimePoint time) const noexcept { self.loop().set_alarm(time); }

  // A process may exit as soon as an operation has succeeded. So an operation that has sent frames
  // succeeds only when they have left the process.

  /// Sends the `SendFrame` that `make` returns, and lets `operation` succeed once that has left.
  template <class Make>
  void send_and_succeed(Operation& operation, PeerId to, Make make) {
    expect_frame_sent(operation);
    peers.send_frame(to, [&] {
      message::SendFrame frame = make();
      frame.notify = &operation;
      return frame;
    });
  }
  /// Tells the sender of a large message that `receive` has it, and then lets `receive` succeed.
  /// `was_preposted` says that a receive was waiting for the data when the envelope arrived.
  void acknowledge_and_succeed(ReceiveOperation& receive, PeerId source, std::uint32_t id,
                               bool was_preposted) {
    const ControlHeader received{
        .kind = FrameKind::received, .subject = id, .value = was_preposted ? 1U : 0U};
    send_and_succeed(receive, source,
                     [&] { return PeerTable::frame_with_copy(source, AnyHeader(received), {}); });
  }
  /// Lets `operation` succeed once all frames to the members of its group have left.
  void succeed_when_sent(Operation& operation);
  /// The same, for an operation that has sent frames only to its neighbours.
  void succeed_when_sent_to_neighbours(Operation& operation);
  void on(const message::FrameSent& sent);

  const RankAddress self;
  const WorkerAddress worker;
  const WorkerPoolAddress worker_pool;
  const NcclAddress nccl;
  const std::shared_ptr<const Members> world;
  const int processors;
  Settings settings;
  const std::shared_ptr<Heap> heap;  ///< Null where there is no shared memory.
  const Log log;
  const std::optional<FlightRecordFile> flight_record_file;

  Counters counters;
  FlightRecorder recorder;
  StuckFutureWarnings stuck_future_warnings;
  RequestTable requests;
  PeerDirectory directory;
  PeerTable peers;
  TransferTable transfers;
  FailedContexts aborted;  ///< The groups and keys that a member has aborted.

 private:
  static void expect_frame_sent(Operation& operation) noexcept {
    ++operation.unsent_links;
    // To fail a receive or a consensus now would lose its message or its decision.
    operation.cannot_fail =
        operation.kind == OperationKind::receive || as_consensus(operation) != nullptr;
  }
};

}  // namespace antiphon
