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

/// But for `allow_unused`, the same on every rank.
struct ReducerOptions {
  detail::Option<Hook> hook{};
  /// A bucket is closed once it has so many bytes. The first is small, to go out early.
  std::size_t first_bucket_bytes = std::size_t{1} << 20U;
  std::size_t bucket_bytes = std::size_t{25} << 20U;
  /// Whether a gradient that a step has not marked counts as unused, instead of being an error.
  bool allow_unused = false;
  /// Borrowed, and broadcast whenever the weights are: an optimiser's momentum, running statistics.
  detail::Option<BufferList> extra_state{};
};

// NOLINTEND(readability-redundant-member-init)

/// What all ranks know of a step that has succeeded.
struct StepSummary {
  /// Those that have not called `join`. The mean is over all ranks even so.
  int ranks_with_data = 0;
  /// For each parameter, whether any rank had a gradient for it, or a lossy hook has made up for an
  /// earlier one. An optimiser should skip the others.
  std::vector<bool> used;
  /// Whether any rank's results have an infinity or NaN. A loss scaler then skips the update.
  bool overflowed = false;
};

/// Averages a model's gradients over the ranks of a group, in buckets, during the backward pass.
///
/// A parameter is known by its place in the list. A gradient is the program's, to write or add to,
/// until it is marked; then it is the reducer's until the step's future has completed. All members
/// are thread-safe, and only one future of a reducer may be pending at a time.
///
/// If a step fails on one rank, it fails on every rank that has not finished it, and so do all
/// later ones until `regroup`.
class ANTIPHON_API GradientReducer {
 public:
  /// A collective. Checks that all ranks have the same names, types, shapes and options, and gives
  /// them rank 0's weights. The reducer uses duplicates of `group`, with its timeout.
  static Future<GradientReducer> create(Group group, std::vector<Parameter> parameters,
                                        ReducerOptions options = {});

  GradientReducer(GradientReducer&&) noexcept;
  GradientReducer& operator=(GradientReducer&&) noexcept;
  /// Fails a step that is under way, or the others' next if an exception is in flight, and waits
  /// until the hooks have let go of the buffers.
  ~GradientReducer();

  /// Where a parameter's gradient is, for as long as the reducer lives. In a bucket, it starts as
  /// zeros.
  [[nodiscard]] Buffer gradient(std::size_t parameter) const;
  template <Element T>
  [[nodiscard]] std::span<T> gradient(std::size_t parameter) const {
    return span_of<T>(gradient(parameter));
  }
  /// Between steps, for a program that adds to its gradients.
  void zero_gradients();

  /// Says by what factor the program multiplies its loss, from the next step on, so that a hook's
  /// error feedback can follow that factor. It is 1 at first. The reducer neither scales nor
  /// unscales gradients. Throws `ErrorCode::invalid_argument` unless it is called between steps,
  /// with a finite scale above 0. A step fails if its ranks have different scales.
  void set_loss_scale(double scale);
  /// The last scale that was set or loaded; after `join`, that of the last step.
  [[nodiscard]] double loss_scale() const;

  /// Says that a gradient is complete. Once a bucket's all are, it goes out. A second mark in one
  /// step throws `ErrorCode::invalid_argument`, and fails the step. Other failures wait for
  /// `finish_step`.
  void mark_ready(std::size_t parameter);
  /// The same for a parameter that this rank has not used. Its gradient counts as zeros, unless it
  /// was marked ready under `no_sync`.
  void mark_unused(std::size_t parameter);

  /// Ends the backward pass. Completes when every gradient holds the hook's result, and every
  /// rank's hooks have succeeded. Fails, naming the parameters, if some were never marked.
  Future<StepSummary> finish_step();
  /// Lets the hook see the weights once the optimiser has changed them, or has skipped the step. Of
  /// the built-in hooks, only post-local SGD needs this; for the others it is over at once.
  Future<void> after_update();
  /// Fails this step, or between steps the next, on every rank: for one that cannot go on with it.
  void abort(std::string_view reason = {});

  /// While one of these lives, marks send nothing and may repeat, so that gradients can accumulate.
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
  /// Between steps. The step that follows needs its marks again.
  [[nodiscard]] NoSync no_sync();

  /// For a rank that has run out of data; every rank calls it. Takes part in the others' steps,
  /// with zeros, until all have called it. All then get the weights of the first rank among the
  /// last to call. Post-local SGD first averages the ranks' weights. Steps may follow, as for
  /// another epoch.
  Future<void> join();

  /// A collective on `group`, such as the result of a `shrink`, on which the reducer then goes on,
  /// whatever has happened. All get the weights and `steps` of the first rank among those that had
  /// come furthest. Post-local SGD first averages the ranks' weights. The hook's state starts
  /// afresh, and the gradients are zeros.
  Future<void> regroup(const Group& group);

  /// How many steps have succeeded.
  [[nodiscard]] std::uint64_t steps() const;
  [[nodiscard]] std::size_t bucket_count() const;

  /// This rank's hook state, `steps` and `loss_scale`, between steps, in a form that every later
  /// release opens. Each rank has its own. It has no gradients, and has weights only while they
  /// differ between the ranks, as under post-local SGD; `load_state` then restores them.
  [[nodiscard]] std::vector<std::byte> save_state() const;
  /// Throws `ErrorCode::invalid_argument`, and changes nothing, unless `saved` is whole, and is
  /// from the same rank of as many, with the same parameters, buckets and hook.
  void load_state(std::span<const std::byte> saved);

 private:
  explicit GradientReducer(std::unique_ptr<detail::Reducer> reducer) noexcept;
  [[nodiscard]] detail::Reducer& reducer() const;

  std::unique_ptr<detail::Reducer> reducer_;
};

}  // namespace antiphon
