#pragma once

#include "actors/rank/collectives/backend.hpp"
#include "actors/rank/nccl/launches.hpp"

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace antiphon {

/// Runs collectives on GPUs with NCCL. The frames of the signature check carry each rank's
/// `GpuInfo`, from which all ranks reach the same decision: launch, create the communicator first,
/// or stage the collective.
class NcclBackend final : public CollectiveBackend {
 public:
  using OnDone = std::function<void(const Collective&, const std::optional<Error>&)>;

  /// `on_done` hears of a detached collective's end. `resume` restarts the queue of a context.
  NcclBackend(Launches& launches, OnDone on_done, std::function<void(Context)> resume)
      : launches_(launches), on_done_(std::move(on_done)), resume_(std::move(resume)) {}

  /// A collective waits while its communicator is being created.
  [[nodiscard]] bool prepare(const Collective& collective, bool /*has_earlier_running*/) override {
    return !handshakes_.contains(collective.get());
  }
  void set_up(CollectiveTask& task) override;
  [[nodiscard]] Next after_check(CollectiveTask& task) override;

  void interrupt(const CollectiveOperation& collective, const Error& error) override;
  void abandon(const CollectiveOperation& collective, const Error* error) override;

 private:
  struct Handshake {
    Operands operands;  ///< Of the all-gather of `infos`.
    std::vector<GpuInfo> infos;
    std::shared_ptr<Launch> launch;  ///< Null if this rank cannot use NCCL.
  };

  void on_launch_done(const Collective& collective, const std::optional<Error>& error);

  Launches& launches_;
  OnDone on_done_;
  std::function<void(Context)> resume_;
  std::map<const CollectiveOperation*, std::shared_ptr<Handshake>> handshakes_;
};

}  // namespace antiphon
