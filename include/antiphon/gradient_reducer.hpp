#pragma once

#include <antiphon/blocks.hpp>
#include <antiphon/comm_hook.hpp>
#include <antiphon/detail/option.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/grad_bucket.hpp>
#include <antiphon/group.hpp>
#include <antiphon/span_of.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace antiphon {

namespace detail {
class Reducer;
}

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp

/// All options except `allow_unused` must be the same on every rank.
struct ReducerOptions {
  detail::Option<Hook> hook{};
  /// A bucket is closed once it has this many bytes. The first is small, so that it is sent early.
  std::size_t first_bucket_bytes = std::size_t{1} << 20U;
  std::size_t bucket_bytes = std::size_t{25} << 20U;
  /// Whether a gradient that a step has not marked counts as unused, instead of being an error.
  bool allow_unused = false;
  /// Borrowed buffers that are broadcast with the weights, such as momentum or running statistics.
  detail::Option<BufferList> extra_state{};
};

// NOLINTEND(readability-redundant-member-init)

/// The result of a successful step. It is the same on all ranks.
struct StepSummary {
  /// The number of ranks that have not called `join`. The mean is still over all ranks.
  int ranks_with_data = 0;
  /// For each parameter, whether any rank had a gradient for it, or a lossy hook has delivered part
  /// of an earlier gradient. An optimiser should skip the other parameters.
  std::vector<bool> used;
  /// Whether any rank's gradient has an infinity or NaN, or a value that the hook cannot carry,
  /// such as one above 65,504 for f16. A loss scaler then skips the update.
  bool overflowed = false;
};

/// Averages a model's gradients over the ranks of a group, in buckets, during the backward pass.
///
/// A parameter is identified by its index in the list. The program may write a gradient until it
/// marks the gradient; from then on the reducer owns it until the step's future has completed. All
/// members are thread-safe, and only one future of a reducer may be pending at a time.
///
/// If a step fails on one rank, it fails on every rank that has not finished it, and all later
/// steps fail until `regroup`. A call that runs out of memory fails with
/// `ErrorCode::resource_exhausted`.
///
/// Buckets are filled from the last parameter to the first, and are never rebuilt, so a gradient's
/// address and a hook's state stay valid. On a GPU, each bucket has a stream of its own, which
/// waits for the parameters' streams once the bucket's last gradient is marked. The hooks then give
/// the same bits as on the host, except for PowerSGD.
class ANTIPHON_API GradientReducer {
 public:
  /// A collective. Checks that all ranks have the same names, types, shapes and options, and gives
  /// them rank 0's weights. The reducer uses duplicates of `group`, with its timeout.
  static Future<GradientReducer> create(Group group, std::vector<Parameter> parameters,
                                        ReducerOptions options = {});

  GradientReducer(GradientReducer&&) noexcept;
  GradientReducer& operator=(GradientReducer&&) noexcept;
  /// Fails a step in progress, and waits until the hooks have released the buffers. During stack
  /// unwinding, it also fails the other ranks' next step.
  ~GradientReducer();

  /// A parameter's gradient. The buffer is valid as long as the reducer lives. A gradient that
  /// lives in its bucket starts as zeros.
  [[nodiscard]] Buffer gradient(std::size_t parameter) const;
  template <Element T>
  [[nodiscard]] std::span<T> gradient(std::size_t parameter) const {
    return span_of<T>(gradient(parameter));
  }
  /// Zeroes all gradients, for a program that adds to them. Call it between steps.
  void zero_gradients();

  /// Sets the factor by which the program multiplies its loss from the next step on, so that a hook
  /// can rescale its error feedback. The initial factor is 1. The reducer neither scales nor
  /// unscales gradients. Throws `ErrorCode::invalid_argument` unless it is called between steps,
  /// with a finite scale above 0. A step fails if its ranks have different scales.
  void set_loss_scale(double scale);
  /// The last scale that was set or loaded; after `join`, that of the last step.
  [[nodiscard]] double loss_scale() const;

  /// Marks a gradient as complete. A bucket's hook starts when all its gradients are marked. A
  /// second mark in one step throws `ErrorCode::invalid_argument`, and fails the step. Failures of
  /// the hooks and of other ranks are reported by `finish_step`.
  void mark_ready(std::size_t parameter);
  /// Like `mark_ready`, for a parameter that this rank has not used. Its gradient counts as zeros,
  /// unless it was marked ready under `no_sync`.
  void mark_unused(std::size_t parameter);

  /// Ends the backward pass. Completes when every gradient holds the hook's result, and every
  /// rank's hooks have succeeded. Fails, naming the parameters, if some were never marked.
  Future<StepSummary> finish_step();
  /// Calls the hook's `after_update`, once the optimiser has changed the weights or skipped the
  /// step. Of the built-in hooks, only post-local SGD needs this call; the others complete at once.
  Future<void> after_update();
  /// Fails the current step on every rank; between steps, fails the next step. It is for a rank
  /// that cannot continue.
  void abort(std::string_view reason = {});

  /// While this guard lives, marks send nothing and may repeat, so that gradients can accumulate.
  class NoSync {
   public:
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    ~NoSync();

   private:
    friend GradientReducer;
    explicit NoSync(detail::Reducer& reducer);
    detail::Reducer& reducer_;
  };
  /// Call it between steps. After the guard ends, every gradient must be marked again.
  [[nodiscard]] NoSync no_sync();

  /// Every rank calls this when it has run out of data. The rank then takes part in the other
  /// ranks' steps with zero gradients, until all ranks have called `join`. All ranks then get the
  /// weights of the lowest rank that trained longest. Post-local SGD first averages the ranks'
  /// weights. More steps may follow, as for another epoch.
  Future<void> join();

  /// Moves the reducer to `group`, such as the result of `Group::regroup`, and clears any failure.
  /// It is a collective on `group`, in which a newcomer calls either this or `create`. All ranks
  /// get the weights, `steps` and `loss_scale` of the lowest rank that had come furthest.
  /// Post-local SGD first averages the ranks' weights. The gradients are zeroed. A rank keeps its
  /// hook's error feedback unless its last step has failed; see `CommHook::carry_over`.
  Future<void> regroup(const Group& group);

  /// How many steps have succeeded.
  [[nodiscard]] std::uint64_t steps() const;
  [[nodiscard]] std::size_t bucket_count() const;

  /// Returns this rank's hook state, `steps` and `loss_scale`, in a format that every later release
  /// can load. Call it between steps, on each rank. The result has no gradients. It has the weights
  /// only while they differ between the ranks, as under post-local SGD; `load_state` then restores
  /// them. The result is the only copy of the state that the call makes.
  [[nodiscard]] std::vector<std::byte> save_state() const;
  /// Restores a saved state. Throws `ErrorCode::invalid_argument` unless `saved` is intact, and is
  /// from the same rank of a group of the same size, with the same parameters, buckets and hook. A
  /// call that throws changes nothing. To resume on a different number of ranks, load no state.
  void load_state(std::span<const std::byte> saved);

 private:
  explicit GradientReducer(std::unique_ptr<detail::Reducer> reducer) noexcept;
  [[nodiscard]] detail::Reducer& reducer() const;

  std::unique_ptr<detail::Reducer> reducer_;
};

}  // namespace antiphon
