#pragma once

#include <antiphon/gradient_reducer.hpp>
#include <antiphon/scope.hpp>

#include "actors/training/reducer/bucket.hpp"
#include "actors/training/reducer/layout.hpp"
#include "actors/training/reducer/ready_tracker.hpp"
#include "actors/training/reducer/step_groups.hpp"
#include "actors/training/state/copy_state.hpp"

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace antiphon::detail {

inline constexpr const char* a_future_is_pending =
    "an earlier future of this reducer is still pending";

inline Error misuse(const char* operation, std::string reason) {
  return {ErrorCode::invalid_argument, operation, std::move(reason)};
}

/// The implementation of `GradientReducer`, which documents the public members. step.cpp has the
/// course of a step, and reducer.cpp the rest.
///
/// Besides the hooks' collectives, a step has two small all-reduces. The *step header* starts at
/// the first mark: it tells the ranks that have called `join` that there is another step, and
/// compares step counts and loss scales. The *closing all-reduce* combines the `GradientFlags`, and
/// keeps any rank from succeeding before all ranks' hooks have. A rank that fails aborts the step's
/// group.
class Reducer {
 public:
  static Future<std::unique_ptr<Reducer>> create(Group group, std::vector<Parameter> parameters,
                                                 ReducerOptions options);

  /// The local part of `create`. No other code may use `group`.
  Reducer(const Group& group, std::vector<Parameter> parameters, const ReducerOptions& options);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  [[nodiscard]] Buffer gradient(std::size_t parameter) const;
  void zero_gradients();
  void set_loss_scale(double scale);
  [[nodiscard]] double loss_scale() const;
  void mark(const char* operation, std::size_t parameter, bool was_used);
  void begin_no_sync();
  void end_no_sync() noexcept;

  Future<StepSummary> finish_step();
  Future<void> after_update();
  void abort(std::string_view reason);
  Future<void> join();
  Future<void> regroup(const Group& group);

  [[nodiscard]] std::uint64_t steps() const;
  [[nodiscard]] std::size_t bucket_count() const noexcept { return buckets_.size(); }
  [[nodiscard]] std::vector<std::byte> save_state() const;
  void load_state(std::span<const std::byte> saved);

 private:
  enum class Phase : std::uint8_t {
    idle,
    marking,  ///< A step has begun, and `finish_step` has not been called.
    busy,     ///< A call's future is pending. Only its coroutine may change the reducer.
  };
  using HookStates = std::vector<std::unique_ptr<HookState>>;

  /// Runs `work()` as the one pending call. If the call fails, so does the reducer.
  template <class T, class Work>
  Future<T> start_call(const char* operation, bool may_be_marking, Work work);
  template <class T, class Work>
  Future<T> run_call(const char* operation, Work work);

  // The bodies of the calls that return a future.
  Future<StepSummary> run_finish_step();
  Future<void> run_after_update();
  Future<void> run_join();
  Future<void> run_regroup(Group group);

  /// Duplicates the group, and calls `synchronise`.
  Future<void> set_up_groups();
  /// Fails the step when a peer aborts that group, even if the hooks are waiting for something
  /// else.
  void listen_for_abort(std::size_t group_index);
  /// Compares the ranks' models, and makes their weights, step counts and loss scales equal.
  Future<void> synchronise();

  /// Starts the step header. The caller holds `mutex_`.
  void begin_step(bool has_data);
  /// Waits for the step header, and returns the number of ranks with data.
  Future<int> check_step_header();
  /// Records a mark, and starts the bucket's hook if that was its last gradient.
  void record_mark(std::size_t parameter);
  Future<void> reduce_bucket(std::size_t index);
  /// Waits for the hooks, and runs the closing all-reduce.
  Future<StepSummary> close_step(int ranks_with_data);
  /// Calls a member of the hook for one bucket after another, between steps.
  Future<void> call_for_each_bucket(Future<void> (CommHook::*member)(GradBucket) const);
  [[nodiscard]] GradBucket view_of(const Bucket& bucket, std::uint64_t step) const;
  [[nodiscard]] std::vector<GradBucket> bucket_views() const;

  /// Completes when the step header and the hooks have ended. It takes their failures, which follow
  /// from the reducer's own failure, so that the log does not report them as ignored.
  Future<void> drain_step();
  /// Records the first failure, cancels the step, and tells the other ranks. The second form is for
  /// a caller that holds `mutex_`. `bucket` is the bucket whose hook failed.
  void fail(const std::exception_ptr& failure, std::optional<std::size_t> bucket = {});
  void fail_locked(const std::exception_ptr& failure, std::optional<std::size_t> bucket = {});
  void throw_if_failed() const;

  template <class Function>
  auto locked(Function function) const {
    const std::scoped_lock lock(mutex_);
    return function();
  }
  /// Locks `mutex_`, or throws if the reducer is not idle.
  [[nodiscard]] std::unique_lock<std::mutex> lock_between_steps(const char* operation) const;
  void check_index(const char* operation, std::size_t parameter) const;
  void clear_gradients();
  [[nodiscard]] HookStates make_hook_states() const;
  void install(HookStates states) noexcept;
  /// Gives the hook new states. It may carry parts over from the buckets in `previous`.
  void renew_hook_states(std::span<const GradBucket> previous);
  /// The `owner` of a checkpoint.
  [[nodiscard]] std::string checkpoint_owner() const;

  const BucketLayout layout_;
  const ReducerOptions options_;
  std::vector<Bucket> buckets_;

  mutable std::mutex mutex_;
  StepGroups groups_;
  bool has_started_ = false;
  Phase phase_ = Phase::idle;
  int no_sync_depth_ = 0;
  std::exception_ptr failure_;
  bool is_regrouping_ = false;
  std::uint64_t steps_ = 0;
  /// Its step is `steps_` as of the last step in which this rank had data, and so updated its
  /// weights.
  StateVersion weights_;
  ReadyTracker ready_{layout_};
  bool has_data_ = true;
  bool awaits_update_ = false;  ///< From the end of a step until `after_update`.
  double loss_scale_ = 1;
  /// Summed over the ranks: `has_data_`, the step count, and the upper and lower 32 bits of the
  /// loss scale (zero on a rank without data).
  std::array<std::uint64_t, 4> step_header_{};
  Future<void> step_header_summed_;

  // The scopes come last, so that they wait for their futures before other members are destroyed.
  std::optional<Scope> step_{std::in_place};  ///< The step header and the hooks.
  std::optional<Scope> abort_listeners_{std::in_place};
  Scope calls_;
};

}  // namespace antiphon::detail
