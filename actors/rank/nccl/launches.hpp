#pragma once

#include "actors/rank/nccl/launch.hpp"
#include "actors/rank/nccl/launch_order.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// The rank's pending NCCL launches, their order, and the generations of their communicators.
///
/// A communicator that has been aborted is never used again. Its ranks go on to the next
/// *generation*, and a launch uses the latest generation that any member has reached.
class Launches {
 public:
  explicit Launches(RankState& state)
      : state_(state), generations_(state.settings.max_failed_contexts) {}
  Launches(const Launches&) = delete;
  Launches& operator=(const Launches&) = delete;
  ~Launches();

  /// Each direction between two ranks has its own communicator, so a failed message aborts no
  /// collective. One of the two peers is this rank.
  [[nodiscard]] const CommunicatorKey& key_for_message(PeerId sender, PeerId receiver);

  /// The value for `GpuInfo::gpu`.
  [[nodiscard]] std::uint64_t gpu_identity(const Operation& operation);
  [[nodiscard]] GpuInfo gpu_info(const Operation& operation, const CommunicatorKey& key);
  /// What follows from all members' `infos`, or nothing if NCCL cannot join their GPUs.
  [[nodiscard]] std::optional<LaunchInfo> agree(const CommunicatorKey& key,
                                                std::span<const GpuInfo> infos) const;
  /// Whether the launch's communicator has not been aborted meanwhile.
  [[nodiscard]] bool is_current(const LaunchInfo& info) const noexcept {
    return info.generation >= generations_.value_or(info.key.id, 0);
  }

  [[nodiscard]] std::shared_ptr<Launch> start(message::NcclLaunch request,
                                              TransferTable::OnDone on_done);

  void on_frame(PeerId peer, const Frame& frame);
  void on_progress(std::uint64_t launch_id);
  /// Advances the launches that have been scheduled.
  void on_poll() {
    if (!scheduled_.empty()) {
      advance_scheduled();
    }
  }
  void on_alarm();
  /// `peer` will send nothing more.
  void on_peer_gone(PeerId peer);
  void on_group_dropped(Context context);

 private:
  friend Launch;

  /// Has `launch` advanced at the end of this turn, so that its callback never runs inside another.
  void schedule(Launch& launch);
  void schedule_next();
  void advance_scheduled();
  /// Aborts the communicators of `key` up to `generation`, and fails the launches that use them.
  void abort(std::uint64_t key, std::uint32_t generation, const Error& cause);

  RankState& state_;
  std::map<std::pair<PeerId, PeerId>, CommunicatorKey> message_keys_;
  /// For each GPU that this rank has tried to claim, whether it got it.
  std::map<Gpu*, bool> claims_;
  std::uint32_t infos_given_ = 0;
  LaunchOrder<Launch*> order_;
  std::map<std::uint64_t, std::shared_ptr<Launch>> by_id_;
  std::vector<std::shared_ptr<Launch>> scheduled_;
  BoundedMap<std::uint64_t, std::uint32_t>
      generations_;  ///< Of the keys that are past their first.
};

}  // namespace antiphon
