#pragma once

#include "actors/messages.hpp"
#include "transport/nccl/launcher.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

namespace antiphon {

/// NCCL's transport actor. It owns the communicators, and the thread that calls NCCL. It has no
/// endpoints, since NCCL moves whole operations rather than frames.
class NcclActor {
 public:
  explicit NcclActor(std::shared_ptr<CompletionPool> pool) noexcept : pool_(std::move(pool)) {}

  [[nodiscard]] bool is_halted() const noexcept { return is_halted_; }

  void on(const message::NcclLaunch& request);
  void on(const message::NcclAbort& request);
  void on(const message::Halt& halt);

 private:
  struct Name {
    std::uint64_t key;
    std::uint32_t generation;
    std::uint64_t gpus;

    friend auto operator<=>(const Name&, const Name&) = default;
  };

  /// Makes it on first use.
  const std::shared_ptr<nccl::Communicator>& communicator_for(const LaunchInfo& info,
                                                              const GpuCall& call);

  std::shared_ptr<CompletionPool> pool_;
  std::map<Name, std::shared_ptr<nccl::Communicator>> communicators_;
  std::unique_ptr<nccl::Launcher> launcher_;  ///< Started at the first launch.
  bool is_halted_ = false;
};

}  // namespace antiphon
