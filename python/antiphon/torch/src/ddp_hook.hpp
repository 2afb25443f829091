#pragma once

#include <antiphon/detail/checkpoint.hpp>

#include "backend.hpp"

#include <pybind11/pybind11.h>

#include <unordered_map>

namespace antiphon::torch_backend {

/// Runs one of the library's hooks on the gradients of torch's DistributedDataParallel. One thread
/// at a time calls it.
///
/// DDP rebuilds its buckets after a process's first step. A hook that has state must not notice,
/// so it gets buckets of its own, which depend only on the parameters. A large gradient is a bucket
/// by itself, and is used in place. Small gradients are copied into shared buckets, and back. A
/// hook without state works on DDP's buckets.
class DdpHook {
 public:
  /// A collective in effect: ranks must make theirs in the same order. `parameters` are those with
  /// dense gradients. If DDP `may_skip_buckets`, no gradients share a bucket, since one could wait
  /// for another that never comes.
  DdpHook(Backend& backend, const std::string& name, const TensorList& parameters,
          bool may_skip_buckets);

  /// With all of its options.
  [[nodiscard]] std::string name() const { return hook_->name(); }
  void set_loss_scale(double scale);
  [[nodiscard]] double loss_scale() const noexcept { return progress_.loss_scale; }
  /// How many have begun.
  [[nodiscard]] std::uint64_t steps() const noexcept { return progress_.steps; }

  /// Before a step's first `run`. `has_data` is false on a rank that is waiting in DDP's `join`.
  void begin_step(bool has_data);
  /// Takes one of DDP's buckets. The work may complete only once the later ones have come too.
  WorkPointer run(const Tensor& buffer, const TensorList& parameters, std::size_t index);
  WorkPointer after_update();
  WorkPointer before_broadcast();

  std::vector<std::byte> save_state();
  void load_state(std::span<const std::byte> saved);

 private:
  struct Bucket {
    /// Finds the weights anew, since a program may have given a tensor other memory.
    void follow_tensors();

    TensorList tensors;
    std::vector<c10::Storage> storages;  ///< Those that `parameters` refer to.
    std::vector<Parameter> parameters;
    std::int64_t count = 0;
    Tensor buffer;  ///< For a single gradient, a part of DDP's bucket.
    std::unique_ptr<HookState> state;
    std::atomic<bool> has_overflowed = false;

    // Of the current step.
    std::size_t arrived = 0;
    Promise<void> averaged;
    Future<void> outcome;  ///< Of `averaged`; valid once a gradient has arrived.
  };
  /// Where a parameter's gradient is among the hook's buckets.
  struct Place {
    std::size_t bucket;
    std::int64_t offset;
  };

  void fill_buckets(const TensorList& parameters, std::size_t shared_bytes);
  Future<void> run_on_ddp_bucket(const Tensor& buffer, std::size_t index);
  Future<void> run_on_own_buckets(const Tensor& buffer, const TensorList& parameters);
  void start(std::size_t index);
  WorkPointer call_for_each_bucket(const char* title,
                                   Future<void> (CommHook::*member)(GradBucket) const);
  /// Tells the hook if the last step has overflowed.
  void report_overflow();
  void check_between_steps(const char* operation) const;

  /// A ready future whose continuations run on the runtime's threads, beside the backward pass.
  [[nodiscard]] Future<void> on_runtime() const { return group_.send(ConstBuffer(), no_rank); }
  [[nodiscard]] GradBucket view(std::size_t index) const;
  [[nodiscard]] std::vector<GradBucket> views() const;
  [[nodiscard]] std::string owner() const;

  c10::intrusive_ptr<c10d::Backend::Options> options_;  ///< A program can change their timeout.
  Group group_;
  Hook hook_;
  std::vector<std::shared_ptr<Bucket>> buckets_;  ///< None if the hook has no state.
  std::unordered_map<const c10::TensorImpl*, Place> places_;
  detail::TrainingProgress progress_;
  bool has_data_ = true;
};

void bind_ddp_hook(pybind11::module_& module);

}  // namespace antiphon::torch_backend
