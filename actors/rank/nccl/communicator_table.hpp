#pragma once

#include "actors/rank/rank_state.hpp"
#include "runtime/system/bounded_map.hpp"

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// What the rank knows of its NCCL communicators, which NCCL's transport actor owns.
///
/// A communicator that has been aborted is never used again. Its ranks go on to the next
/// *generation*, and a launch uses the latest generation that any member has reached.
class CommunicatorTable {
 public:
  explicit CommunicatorTable(RankState& state)
      : state_(state),
        generations_(state.settings.max_failed_contexts),
        refused_(state.settings.max_failed_contexts) {}
  CommunicatorTable(const CommunicatorTable&) = delete;
  CommunicatorTable& operator=(const CommunicatorTable&) = delete;
  ~CommunicatorTable();

  /// Each direction between two ranks has its own communicator, so a failed message aborts no
  /// collective. One of the two peers is this rank.
  [[nodiscard]] const CommunicatorKey& key_for_message(PeerId sender, PeerId receiver);

  /// Returns the id of the operation's GPU, or 0 if this rank cannot use NCCL on it. In one
  /// process, only the first rank to ask for a GPU can.
  [[nodiscard]] std::uint64_t claim_gpu_for_nccl(const Operation& operation);
  /// This rank's `GpuInfo` for an operation on a GPU, with `proposal` left 0.
  [[nodiscard]] GpuInfo own_info(const Operation& operation, const CommunicatorKey& key);
  /// A sender's `GpuInfo`, which both ends derive from the result of its `claim_gpu_for_nccl`.
  [[nodiscard]] static GpuInfo sender_info(std::uint64_t gpu) noexcept {
    return {.gpu = gpu & GpuInfo::gpu_mask, .can_use_nccl = gpu != 0 ? 1U : 0U, .is_connected = 1};
  }
  /// Computes the `LaunchInfo` from all members' `infos`. Empty if NCCL cannot carry the operation.
  [[nodiscard]] static std::optional<LaunchInfo> agree(const CommunicatorKey& key,
                                                       std::span<const GpuInfo> infos);

  [[nodiscard]] std::uint32_t generation_of(std::uint64_t key) const noexcept {
    return generations_.value_or(key, 0);
  }
  /// Whether the launch's communicator has not been aborted meanwhile.
  [[nodiscard]] bool is_current(const LaunchInfo& info) const noexcept {
    return info.generation >= generation_of(info.key.id);
  }

  void on_connecting(const LaunchInfo& info, const Gpu& gpu);
  void on_connected(const LaunchInfo& info) noexcept;
  /// NCCL could not create the communicator, so the operations of `key` are staged from now on.
  void on_refused(const CommunicatorKey& key, const Error& error);
  void on_captured(const LaunchInfo& info) noexcept;

  /// Aborts the communicators of `key` up to `generation`, which has not been aborted yet.
  void abort(std::uint64_t key, std::uint32_t generation, const Error& cause);
  /// Aborts the communicators that contain `peer`.
  void on_peer_gone(PeerId peer);
  void on_group_dropped(Context context);

 private:
  /// The latest communicator of a key.
  struct Entry {
    LaunchInfo info;
    const Gpu* gpu = nullptr;
    bool is_connected = false;
    bool has_graphs = false;  ///< CUDA graphs have captured its launches.
  };

  RankState& state_;
  std::map<std::pair<PeerId, PeerId>, CommunicatorKey> message_keys_;
  /// For each GPU that this rank has tried to claim, whether it got it.
  std::map<Gpu*, bool> claims_;
  std::map<std::uint64_t, Entry> entries_;
  BoundedMap<std::uint64_t, std::uint32_t> generations_;  ///< Only those above 0.
  BoundedMap<std::uint64_t, bool> refused_;
  bool has_warned_of_refusal_ = false;
};

}  // namespace antiphon
