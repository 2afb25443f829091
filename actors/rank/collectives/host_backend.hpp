#pragma once

#include "actors/rank/collectives/backend.hpp"
#include "actors/rank/rank_state.hpp"

#include <functional>
#include <map>
#include <utility>

namespace antiphon {

/// Runs collectives on buffers in host memory.
class HostBackend : public CollectiveBackend {
 public:
  explicit HostBackend(RankState& state) noexcept : state_(state) {}

  [[nodiscard]] bool prepare(const Collective& collective, bool has_earlier_running) override;
  void set_up(CollectiveTask& task) override;
  [[nodiscard]] Next after_check(CollectiveTask& task) override;

 protected:
  [[nodiscard]] RankState& state() const noexcept { return state_; }

 private:
  [[nodiscard]] bool allows_zero_copy(const CollectiveOperation& collective) const;

  RankState& state_;
};

/// Runs collectives in which some rank's buffers are on a GPU, over the host's links. The schedules
/// are the host's, and a worker copies each chunk through pinned memory or by CUDA IPC.
class StagedBackend final : public HostBackend {
 public:
  /// `resume` restarts the queue of a context.
  StagedBackend(RankState& state, std::function<void(Context)> resume)
      : HostBackend(state), resume_(std::move(resume)) {}

  /// Downloads the factor of a PREMUL_SUM first, if it is on the GPU.
  [[nodiscard]] bool prepare(const Collective& collective, bool has_earlier_running) override;
  void set_up(CollectiveTask& task) override;
  void abandon(const CollectiveOperation& collective, const Error* error) override;

 private:
  std::function<void(Context)> resume_;
  std::map<const CollectiveOperation*, TransferId> downloads_;
};

}  // namespace antiphon
