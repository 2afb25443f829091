#pragma once

#include "actors/rank/nccl/communicator_table.hpp"
#include "actors/rank/nccl/launch.hpp"
#include "actors/rank/nccl/launch_order.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace antiphon {

/// The rank's pending NCCL launches, and their order.
class Launches {
 public:
  explicit Launches(RankState& state)
      : state_(state), communicators_(state), withdrawn_(max_withdrawn) {}

  [[nodiscard]] CommunicatorTable& communicators() noexcept { return communicators_; }

  /// Proposes a sequence number for a launch, of whose `info` only the key need be known.
  [[nodiscard]] std::shared_ptr<Launch> propose(message::NcclLaunch request,
                                                TransferTable::OnDone on_done);

  void on_frame(PeerId peer, const Frame& frame);
  void on_progress(std::uint64_t proposal);
  /// Advances the launches that have been scheduled.
  void on_poll() {
    if (!scheduled_.empty()) {
      advance_scheduled();
    }
  }
  void on_alarm();
  /// `peer` will send nothing more.
  void on_peer_gone(PeerId peer);

 private:
  friend Launch;

  /// More than can fail while one rank is finishing one signature check.
  static constexpr std::size_t max_withdrawn = 1024;

  /// Null if this rank has no such launch, as when it has failed here.
  [[nodiscard]] Launch* find(std::uint64_t proposal) const noexcept;
  /// Schedules `launch` to advance at the end of this loop iteration, so that callbacks never nest.
  void schedule(Launch& launch);
  void schedule_next();
  void advance_scheduled();
  /// Aborts the communicators of `key` up to `generation`, and fails the launches that use them.
  void abort(std::uint64_t key, std::uint32_t generation, const Error& cause);

  void on_withdraw(std::uint64_t proposal, const Error& error);
  void on_query_called(PeerId peer, const ControlHeader& header, Bytes body);

  RankState& state_;
  CommunicatorTable communicators_;
  LaunchOrder order_;
  std::map<std::uint64_t, std::shared_ptr<Launch>> by_proposal_;
  std::vector<std::shared_ptr<Launch>> scheduled_;
  BoundedMap<std::uint64_t, Error> withdrawn_;  ///< Other ranks' proposals.
  /// While a launch is held up: when to ask which members are late, and how long after that again.
  TimePoint next_ask_ = TimePoint::max();
  Duration ask_interval_{};
};

}  // namespace antiphon
