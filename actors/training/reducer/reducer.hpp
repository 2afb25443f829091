#pragma once

#include <antiphon/gradient_reducer.hpp>
#include <antiphon/scope.hpp>

#include "actors/training/reducer/bucket.hpp"
#include "actors/training/reducer/layout.hpp"
#include "actors/training/reducer/muster.hpp"
#include "actors/training/reducer/step_groups.hpp"
#include "actors/training/reducer/tally.hpp"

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

/// Like `what()`, which would end at a NUL in the reason.
inline std::string full_text_of(const std::exception_ptr& failure) {
  const Error error = Error::from(failure);
  return error.operation().empty() ? error.reason() : error.operation() + ": " + error.reason();
}

/// What a `GradientReducer` is. The course of a step is in step.cpp.
///
/// A step has two small collectives of its own, beside those of the hooks. The roll call, at its
/// first mark, tells ranks that have joined that there is a step. The closing vote keeps every rank
/// from succeeding until all hooks have. A rank on which anything fails aborts the step's group.
class Reducer {
 public:
  /// `group` is for this reducer alone.
  Reducer(const Group& group, std::vector<Parameter> parameters, const ReducerOptions& options);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  /// The collective part of making it.
  Future<void> start();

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
    marking,  ///< A step has begun.
    busy,  ///< One of the futures is pending. Until it ends, its coroutine alone changes anything.
  };
  using States = std::vector<std::unique_ptr<HookState>>;

  /// Runs `work(was_marking)` as the one pending future, and makes its failure the reducer's.
  template <class T, class Work>
  Future<T> exclusively(const char* operation, bool may_be_marking, Work work);
  template <class T, class Work>
  Future<T> see_through(Work work, bool was_marking);

  Future<StepSummary> complete_step(bool was_marking);
  Future<void> shadow_steps();
  Future<void> move_to(Group group);

  /// Compares the ranks' models, and makes their weights and steps the same.
  Future<void> synchronise();
  void begin_closing();
  /// Notices an abort of one of the groups, even if the hooks are waiting for something else.
  void watch(std::size_t index);

  /// The caller holds `mutex_`.
  void call_roll(bool has_data);
  /// The future has the number of ranks with data.
  Future<int> hear_roll();
  void count_in(std::size_t parameter);
  Future<void> reduce(std::size_t index);
  Future<StepSummary> close_step(int ranks_with_data);
  Future<void> show_update();
  /// Calls a member of the hook for one bucket after another, between steps.
  Future<void> call_for_each_bucket(Future<void> (CommHook::*member)(GradBucket) const);
  [[nodiscard]] GradBucket view_of(const Bucket& bucket, std::uint64_t step) const;

  /// Completes when the roll call and the hooks have ended. It takes their failures, which follow
  /// from the reducer's own, so that the log does not report them as ignored.
  Future<void> drain_step();
  void fail(const std::exception_ptr& failure, const std::string& context = {});
  void fail_locked(const std::exception_ptr& failure, const std::string& context = {});
  void throw_if_failed() const;
  [[nodiscard]] std::unique_lock<std::mutex> lock_between_steps(const char* operation) const;
  void check_index(const char* operation, std::size_t parameter) const;
  void clear_gradients();
  [[nodiscard]] States fresh_states() const;
  void adopt(States states) noexcept;
  [[nodiscard]] std::string owner() const;

  const Layout layout_;
  const ReducerOptions options_;
  std::vector<Bucket> buckets_;

  mutable std::mutex mutex_;
  StepGroups groups_;
  bool has_started_ = false;
  Phase phase_ = Phase::idle;
  int no_sync_depth_ = 0;
  std::exception_ptr failure_;
  StepCounts progress_;
  Tally tally_{layout_};
  bool has_data_ = true;
  bool awaits_update_ = false;  ///< From the end of a step until `after_update`.
  double loss_scale_ = 1;
  /// Summed over the ranks: `has_data_`, the steps, and for the ranks with data, the upper and the
  /// lower 32 bits of the loss scale.
  std::array<std::uint64_t, 4> roll_{};
  Future<void> roll_call_;

  // Last, so that they end first.
  std::optional<Scope> step_{std::in_place};  ///< The roll call and the hooks.
  std::optional<Scope> watches_{std::in_place};
  Scope calls_;
};

}  // namespace antiphon::detail
