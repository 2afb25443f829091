#include "actors/training/reducer/reducer.hpp"

#include <antiphon/coroutine.hpp>
#include <antiphon/detail/checkpoint.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/training/bad_alloc.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace antiphon::detail {
namespace {

constexpr const char* a_step_has_begun = "a step has begun, and `finish_step` has not been called";

/// The reason with which a failure aborts a group. Unlike `what()`, it does not escape a NUL, so
/// the other ranks get the original bytes.
std::string abort_reason(const std::exception_ptr& failure) {
  const Error error = Error::from(failure);
  return error.operation().empty() ? error.reason() : error.operation() + ": " + error.reason();
}

/// Completes when nothing in `scope` is pending, and ignores failures.
Future<void> drain(Scope& scope) {
  return scope.join().recover([](const Error&) {});
}

/// `co_await IsCancelled()` tells a coroutine whether its future has been cancelled.
struct IsCancelled : std::suspend_always {
  template <class T>
  bool await_suspend(std::coroutine_handle<CoroutinePromise<T>> coroutine) {
    result = coroutine.promise().continuation().is_cancelled();
    return false;
  }
  [[nodiscard]] bool await_resume() const noexcept { return result; }

  bool result = false;
};

}  // namespace

// Creation, and changes of group.

Future<std::unique_ptr<Reducer>> Reducer::create(Group group, std::vector<Parameter> parameters,
                                                 ReducerOptions options) {
  // The duplicate comes first, so that a rank with a bad argument has a group to abort.
  const Group own = co_await group.duplicate();
  std::unique_ptr<Reducer> reducer;
  try {
    reducer = std::make_unique<Reducer>(own, std::move(parameters), options);
    co_await reducer->set_up_groups();
  } catch (...) {
    // The other ranks know of a mismatch already, and an abort could hide it from them.
    const std::exception_ptr failure = current_failure("GradientReducer::create");
    if (!reducer) {
      own.abort(abort_reason(failure));
    } else if (Error::from(failure).code() == ErrorCode::resource_exhausted) {
      reducer->fail(failure);
    }
    std::rethrow_exception(failure);
  }
  co_return std::move(reducer);
}

Reducer::Reducer(const Group& group, std::vector<Parameter> parameters,
                 const ReducerOptions& options)
    : layout_(std::move(parameters), options), options_(options), groups_(group) {
  for (std::size_t index = 0; index < layout_.buckets().size(); ++index) {
    buckets_.emplace_back(layout_, index, group);
  }
  install(make_hook_states());
}

Reducer::~Reducer() {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::idle && (!has_started_ || std::uncaught_exceptions() == 0)) {
    return;
  }
  try {
    fail_locked(std::make_exception_ptr(
        Error(ErrorCode::cancelled, "GradientReducer", "it was destroyed before it had finished")));
    if (phase_ == Phase::marking) {
      static_cast<void>(drain_step());  // In the phase `busy`, the pending call does this.
    }
  } catch (const std::bad_alloc&) {
    fail_locked(out_of_memory_error());
  }
}

Future<void> Reducer::set_up_groups() {
  const Group first = groups_.current();
  const Group second = co_await first.duplicate();
  const Group for_updates = co_await first.duplicate();
  locked([&] { groups_ = {first, second, for_updates}; });
  for (std::size_t index = 0; index < StepGroups::count; ++index) {
    listen_for_abort(index);
  }
  co_await synchronise();
  has_started_ = true;
}

// No rank sends to this receive, so it completes only by failing.
void Reducer::listen_for_abort(std::size_t group_index) {
  const Group group =
      groups_[group_index].with_name("gradients (abort listener)").with_timeout(no_timeout);
  const auto on_failure = [this, group_index](const Result<Envelope>& result) {
    const Error& error = result.error();
    const std::scoped_lock lock(mutex_);
    // If the group is not in use, its next collective reports the abort.
    if (groups_.is_in_use(group_index) && error.code() == ErrorCode::aborted) {
      fail_locked(std::make_exception_ptr(
          Error(ErrorCode::aborted, "GradientReducer", error.reason(), error.ranks())));
    }
  };
  abort_listeners_->spawn(group.discard(group.rank()).then_result(on_failure));
}

Future<void> Reducer::synchronise() {
  locked([this] { groups_.begin_closing(); });
  std::string description =
      fmt::format("the hook {}\n{}", options_.hook->name(), layout_.description());
  std::vector<Buffer> state;
  for (const Parameter& parameter : layout_.parameters()) {
    state.push_back(parameter.weights);
  }
  for (const Buffer& extra : options_.extra_state) {
    state.push_back(extra);
    description += fmt::format("extra state of {}[{}]\n", to_string(extra.type()), extra.count());
  }
  // After a failed attempt, older weights will do, but not a newcomer's untrained ones.
  weights_.newest_seen = std::min<std::uint64_t>(weights_.newest_seen, 1);
  int source = 0;
  try {
    source = co_await choose_state_source(groups_.current(), description, weights_);
  } catch (const Error& error) {
    throw error.operation().empty()
        ? Error(error.code(), "GradientReducer", error.reason(), error.ranks())
        : error;
  }
  // A rank that has called `join` may have counted more steps than the source.
  std::array<std::uint64_t, 2> progress{
      steps_, groups_.current().rank() == source ? std::bit_cast<std::uint64_t>(loss_scale_) : 0};
  co_await groups_.current().all_reduce(progress, ReduceOp::MAX);
  try {
    co_await call_for_each_bucket(&CommHook::before_broadcast);
  } catch (...) {
    fail(current_failure("GradientReducer"));  // In `create`, nothing else tells the other ranks.
    throw;
  }
  const Future<void> copied = copy_state(groups_.current(), state, source, weights_);
  co_await copied;
  if (!Call::members(groups_.current()).joined_peers().empty()) {
    Call::runtime(groups_.current())->joins().note_state_received();
  }
  const std::scoped_lock lock(mutex_);
  steps_ = progress[0];
  weights_ = {.step = steps_};
  loss_scale_ = std::bit_cast<double>(progress[1]);
  awaits_update_ = false;
  groups_.end_step();
}

Future<void> Reducer::run_regroup(Group group) {
  const bool are_states_intact = locked([this] {
    is_regrouping_ = true;
    return !failure_ && !groups_.is_in_step();
  });
  const std::vector<GradBucket> previous =
      are_states_intact ? bucket_views() : std::vector<GradBucket>();
  abort("it is regrouping");  // Other ranks may be in a step.
  // The duplicate starts before the first wait, to keep its place among the calls on `group`.
  const Future<Group> duplicate = group.duplicate();
  abort_listeners_->cancel();
  co_await drain(*abort_listeners_);
  abort_listeners_.emplace();
  co_await drain_step();
  locked([this] {
    failure_ = nullptr;
    is_regrouping_ = false;
    step_.emplace();
  });
  const Group own = co_await duplicate;
  locked([&] { groups_ = StepGroups(own); });
  has_data_ = true;
  clear_gradients();
  const bool is_world = Call::members(group).peers().empty();
  weights_.is_placeholder =
      !is_world && weights_.step == 0 && Call::runtime(group)->joins().awaits_state();
  co_await set_up_groups();
  renew_hook_states(previous);  // Last, since `before_broadcast` needs the old states.
}

void Reducer::renew_hook_states(std::span<const GradBucket> previous) {
  HookStates states = make_hook_states();
  for (const GradBucket& old : previous) {
    const GradBucket view = view_of(buckets_[old.index()], steps_);
    options_.hook->carry_over(view.with(view.buffer(), states[old.index()].get()), old);
  }
  install(std::move(states));
}

// The calls between steps.

Buffer Reducer::gradient(std::size_t parameter) const {
  check_index("GradientReducer::gradient", parameter);
  return buckets_[layout_.bucket_of(parameter)].gradient(parameter);
}

void Reducer::zero_gradients() {
  const auto lock = lock_between_steps("GradientReducer::zero_gradients");
  clear_gradients();
}

void Reducer::clear_gradients() {
  for (std::size_t parameter = 0; parameter < layout_.parameters().size(); ++parameter) {
    kernels::zero(gradient(parameter));
  }
  ready_.reset();
}

void Reducer::set_loss_scale(double scale) {
  const char* const operation = "GradientReducer::set_loss_scale";
  if (!std::isfinite(scale) || scale <= 0) {
    throw misuse(operation, fmt::format("`scale` is {}; expected a finite number above 0", scale));
  }
  const auto lock = lock_between_steps(operation);
  loss_scale_ = scale;
}

double Reducer::loss_scale() const {
  return locked([this] { return loss_scale_; });
}

std::uint64_t Reducer::steps() const {
  return locked([this] { return steps_; });
}

void Reducer::begin_no_sync() {
  const auto lock = lock_between_steps("GradientReducer::no_sync");
  ++no_sync_depth_;
}

void Reducer::end_no_sync() noexcept {
  locked([this] { --no_sync_depth_; });
}

std::vector<std::byte> Reducer::save_state() const {
  const char* const operation = "GradientReducer::save_state";
  const auto lock = lock_between_steps(operation);
  if (failure_) {
    throw misuse(operation, "a step has failed, which leaves the hook's state unspecified");
  }
  return save_checkpoint(checkpoint_owner(), {steps_, loss_scale_}, *options_.hook, bucket_views());
}

void Reducer::load_state(std::span<const std::byte> saved) {
  const char* const operation = "GradientReducer::load_state";
  const auto lock = lock_between_steps(operation);
  HookStates states = make_hook_states();  // New ones, so that a failure changes nothing.
  std::vector<GradBucket> views = bucket_views();
  for (GradBucket& view : views) {
    view = view.with(view.buffer(), states[view.index()].get());
  }
  const TrainingProgress loaded =
      load_checkpoint(operation, saved, checkpoint_owner(), {steps_, loss_scale_}, views);
  steps_ = loaded.steps;
  weights_ = {.step = steps_};
  loss_scale_ = loaded.loss_scale;
  awaits_update_ = false;
  install(std::move(states));
}

std::string Reducer::checkpoint_owner() const {
  return fmt::format("rank {} of {}\nthe hook {}\n{}", groups_.current().rank(),
                     groups_.current().size(), options_.hook->name(), layout_.description());
}

GradBucket Reducer::view_of(const Bucket& bucket, std::uint64_t step) const {
  return bucket.view(groups_.current(), step, has_data_, loss_scale_);
}

std::vector<GradBucket> Reducer::bucket_views() const {
  std::vector<GradBucket> views;
  views.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) {
    views.push_back(view_of(bucket, steps_));
  }
  return views;
}

Reducer::HookStates Reducer::make_hook_states() const {
  HookStates states(buckets_.size());
  std::ranges::generate(states, [this] { return options_.hook->make_state(); });
  return states;
}

void Reducer::install(HookStates states) noexcept {
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    buckets_[index].state = std::move(states[index]);
  }
}

// The calls that return a future.

Future<StepSummary> Reducer::finish_step() {
  return start_call<StepSummary>("GradientReducer::finish_step", /*may_be_marking=*/true,
                                 [this] { return run_finish_step(); });
}

Future<void> Reducer::after_update() {
  return start_call<void>("GradientReducer::after_update", /*may_be_marking=*/false,
                          [this] { return run_after_update(); });
}

Future<void> Reducer::join() {
  return start_call<void>("GradientReducer::join", /*may_be_marking=*/false,
                          [this] { return run_join(); });
}

Future<void> Reducer::regroup(const Group& group) {
  return start_call<void>("GradientReducer::regroup", /*may_be_marking=*/true,
                          [this, group] { return run_regroup(group); });
}

template <class T, class Work>
Future<T> Reducer::start_call(const char* operation, bool may_be_marking, Work work) try {
  std::unique_lock lock(mutex_);
  const Phase before = phase_;
  const char* const problem = before == Phase::busy ? a_future_is_pending
                              : no_sync_depth_ > 0  ? "it was called under `no_sync`"
                              : before == Phase::marking && !may_be_marking ? a_step_has_begun
                                                                            : nullptr;
  if (problem != nullptr) {
    return make_failed_future<T>(misuse(operation, problem));
  }
  phase_ = Phase::busy;
  lock.unlock();
  Future<T> call;
  try {
    call = run_call<T>(operation, std::move(work));
  } catch (const std::bad_alloc&) {
    // The coroutine has not started, so the call can be repeated.
    locked([&] { phase_ = before; });
    throw;
  }
  return calls_.track(std::move(call));
} catch (...) {
  std::rethrow_exception(current_failure(operation));
}

template <class T, class Work>
Future<T> Reducer::run_call(const char* operation, Work work) try {
  const auto end_call = [](Reducer* self) { self->locked([self] { self->phase_ = Phase::idle; }); };
  const std::unique_ptr<Reducer, decltype(end_call)> at_exit(this);
  try {
    co_return co_await work();
  } catch (...) {
    fail(current_failure(operation));
  }
  co_await drain_step();
  const std::exception_ptr failure = locked([this] { return failure_; });
  // If all ranks cancel, a peer's abort can arrive before this rank's cancellation takes effect.
  // The call still fails as `cancelled`, which the program may ignore without a warning in the log.
  const bool is_cancelled = co_await IsCancelled();
  if (const Error error = Error::from(failure);
      is_cancelled && error.code() == ErrorCode::aborted) {
    throw Error(ErrorCode::cancelled, operation, "was cancelled; " + error.reason(), error.ranks());
  }
  std::rethrow_exception(failure);
} catch (...) {
  std::rethrow_exception(current_failure(operation));
}

// Failure.

Future<void> Reducer::drain_step() {
  if (!step_header_summed_.valid()) {
    return drain(*step_);
  }
  return when_all(drain(*step_), step_header_summed_.recover([](const Error&) {}));
}

void Reducer::abort(std::string_view reason) try {
  fail(std::make_exception_ptr(Error(ErrorCode::aborted, "GradientReducer",
                                     reason.empty() ? "it was aborted" : std::string(reason))));
} catch (const std::bad_alloc&) {
  fail(out_of_memory_error());
}

void Reducer::fail(const std::exception_ptr& failure, std::optional<std::size_t> bucket) {
  locked([&] { fail_locked(failure, bucket); });
}

void Reducer::fail_locked(const std::exception_ptr& failure, std::optional<std::size_t> bucket) {
  // Only the first failure is worth a warning, and not if it is that of a healthy `regroup`.
  const bool is_routine = failure_ || is_regrouping_;
  failure_ = failure_ ? failure_ : failure;
  try {
    // Abort after an earlier failure too, since the groups may have changed. A repeat does nothing.
    groups_.abort((bucket ? fmt::format("the hook failed on bucket {}: ", *bucket) : "") +
                      abort_reason(failure_),
                  is_routine);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The next call that fails tries again. Until then, the other ranks rely on their timeouts.
  }
  step_->cancel();
}

void Reducer::throw_if_failed() const {
  if (const std::exception_ptr failure = locked([this] { return failure_; })) {
    std::rethrow_exception(failure);
  }
}

std::unique_lock<std::mutex> Reducer::lock_between_steps(const char* operation) const {
  std::unique_lock lock(mutex_);
  if (phase_ != Phase::idle) {
    throw misuse(operation, phase_ == Phase::busy ? a_future_is_pending : a_step_has_begun);
  }
  return lock;
}

void Reducer::check_index(const char* operation, std::size_t parameter) const {
  if (parameter >= layout_.parameters().size()) {
    throw misuse(operation, fmt::format("`parameter` is {}, but there are {}", parameter,
                                        layout_.parameters().size()));
  }
}

}  // namespace antiphon::detail
