#pragma once

#include "launch.hpp"
#include "scheduler.hpp"
#include "work.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/version.h>

#include <atomic>

namespace antiphon::torch_backend {

/// A process group of c10d's, on a `Group`. Where torch has renamed a method, this has the old
/// name, to which the new one forwards.
class Backend final : public c10d::Backend {
 public:
  /// Called once, when the process group is destroyed or aborted. The argument says that the
  /// program has given up on other ranks, so that nothing should wait for them.
  using OnClose = std::function<void(bool)>;

  Backend(const Group& group, std::chrono::milliseconds timeout, OnClose on_close);

  /// A view that no other call gives. Ranks must ask for theirs in the same order.
  [[nodiscard]] Group new_key() {
    return main_->key_for_program(++keys_).with_timeout(options_->timeout);
  }

  // NOLINTNEXTLINE(readability-const-return-type): c10d's
  const std::string getBackendName() const override { return "antiphon"; }
  // NOLINTNEXTLINE(modernize-use-override, readability-identifier-naming): an older torch has none
  c10::intrusive_ptr<Options> getBackendOptions() { return options_; }
  // NOLINTNEXTLINE(modernize-use-override, readability-identifier-naming): an older torch has none
  void setTimeout(std::chrono::milliseconds timeout) { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return main_->collectives; }
  void abort() override;
  /// Waits for the collectives that have been started, unless the program has just given up a wait.
  void shutdown() override;

  WorkPointer allreduce(TensorList& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_sparse(TensorList& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_coalesced(TensorList& tensors,
                                  const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(TensorList& tensors, const c10d::ReduceOptions& options) override;
  WorkPointer reduce_scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                             const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(Tensor& output, Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                              const c10d::ReduceScatterOptions& options) override;

  WorkPointer broadcast(TensorList& tensors, const c10d::BroadcastOptions& options) override;
  WorkPointer allgather(std::vector<TensorList>& outputs, TensorList& inputs,
                        const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(Tensor& output, Tensor& input,
                              const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(std::vector<TensorList>& outputs, TensorList& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                              const c10d::AllgatherOptions& options) override;
  WorkPointer gather(std::vector<TensorList>& outputs, TensorList& inputs,
                     const c10d::GatherOptions& options) override;
  WorkPointer scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                      const c10d::ScatterOptions& options) override;
  WorkPointer alltoall(TensorList& outputs, TensorList& inputs,
                       const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall_base(Tensor& output, Tensor& input, std::vector<std::int64_t>& output_splits,
                            std::vector<std::int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override;
  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  WorkPointer send(TensorList& tensors, int to, int tag) override;
  WorkPointer recv(TensorList& tensors, int from, int tag) override;
  WorkPointer recvAnysource(TensorList& tensors, int tag) override;

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 216
  WorkPointer gather_single(Tensor& output, Tensor& input,
                            const c10d::GatherOptions& options) override;
#endif

 private:
  [[nodiscard]] CallOptions within(std::chrono::milliseconds timeout = c10d::kUnsetTimeout) const {
    return {.timeout = Timeout(timeout == c10d::kUnsetTimeout ? options_->timeout : timeout)};
  }

  /// `prepare(tensors)` adds the arguments, and returns a `Launch`, which may run later and on
  /// another thread. If either throws, the collective still takes
  /// its turn, and fails on every rank.
  template <class Prepare>
  WorkPointer collective(c10d::OpType type, const char* title, TensorList results,
                         std::chrono::milliseconds timeout, Prepare prepare);
  WorkPointer start_collective(Work::Description description, Tensors tensors,
                               std::chrono::milliseconds timeout, Launch launch);
  WorkPointer receive(TensorList& tensors, std::optional<int> from, int tag);
  void close(bool has_given_up);

  Group group_;
  c10::intrusive_ptr<Options> options_;
  OnClose on_close_;
  std::atomic<bool> is_closed_ = false;
  std::atomic<std::uint64_t> keys_ = 0;
  std::shared_ptr<Sequence> main_;
  Scheduler scheduler_;
};

}  // namespace antiphon::torch_backend
