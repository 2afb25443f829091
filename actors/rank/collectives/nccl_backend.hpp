#pragma once

#include "actors/rank/collectives/backend.hpp"
#include "actors/rank/nccl/launches.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace antiphon {

/// Runs collectives on GPUs with NCCL, after a handshake of two rounds on the host's links.
///
/// The first round exchanges each rank's GPU id, and whether it can use NCCL. If not all can, the
/// collective is staged. The second round agrees on the launch's sequence number.
class NcclBackend final : public CollectiveBackend {
 public:
  using OnDone = std::function<void(const Collective&, const std::optional<Error>&)>;

  /// `on_done` hears of each launch's end, which may come before the collective is detached.
  NcclBackend(Launches& launches, OnDone on_done)
      : launches_(launches), on_done_(std::move(on_done)) {}

  [[nodiscard]] bool prepare(const Collective& /*collective*/,
                             bool /*has_earlier_running*/) override {
    return true;
  }
  void set_up(CollectiveTask& task) override;
  [[nodiscard]] Next after_check(CollectiveTask& task) override;

  [[nodiscard]] bool is_committed(const CollectiveOperation& collective) const override;
  void interrupt(const CollectiveOperation& collective, const Error& error) override;
  void abandon(const CollectiveOperation& collective, const Error* error) override;

 private:
  struct Handshake {
    Operands operands;  ///< Of the present round.
    std::vector<GpuInfo> gpus;
    std::vector<std::uint64_t> sequences;
    std::optional<LaunchInfo> info;
    std::shared_ptr<Launch> launch;  ///< Set once this rank has proposed a sequence number.
  };

  Next after_sequences(CollectiveOperation& collective, Handshake& handshake);
  void on_launch_done(const Collective& collective, const std::optional<Error>& error);

  Launches& launches_;
  OnDone on_done_;
  std::map<const CollectiveOperation*, std::shared_ptr<Handshake>> handshakes_;
};

}  // namespace antiphon
