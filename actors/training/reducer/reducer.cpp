#include "actors/training/reducer/reducer.hpp"

#include <antiphon/coroutine.hpp>
#include <antiphon/detail/checkpoint.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/api/call.hpp"
#include "runtime/system/insist.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace antiphon::detail {
namespace {

constexpr const char* a_step_has_begun = "a step has begun, and `finish_step` has not been called";

/// Completes when nothing in `scope` is pending, whatever has failed.
Future<void> drained(Scope& scope) {
  return scope.join().recover([](const Error&) {});
}

}  // namespace

Reducer::Reducer(const Group& group, std::vector<Parameter> parameters,
                 const ReducerOptions& options)
    : layout_(std::move(parameters), options), options_(options), groups_(group) {
  for (std::size_t index = 0; index < layout_.buckets().size(); ++index) {
    buckets_.emplace_back(layout_, index, group);
  }
  adopt(fresh_states());
}

Reducer::~Reducer() {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::idle || (has_started_ && std::uncaught_exceptions() > 0)) {
    insist([this] {
      fail_locked(std::make_exception_ptr(Error(ErrorCode::cancelled, "GradientReducer",
                                                "it was destroyed in the middle of its work")));
      if (phase_ == Phase::marking) {
        static_cast<void>(drain_step());  // Otherwise the pending future does this.
      }
    });
  }
}

// Between steps.

Future<void> Reducer::start() {
  const Group first = groups_.current();
  const Group second = co_await first.duplicate();
  const Group for_updates = co_await first.duplicate();
  {
    const std::scoped_lock lock(mutex_);
    groups_ = {first, second, for_updates};
  }
  for (std::size_t index = 0; index < StepGroups::count; ++index) {
    watch(index);
  }
  co_await synchronise();
  has_started_ = true;
}

void Reducer::watch(std::size_t index) {
  const Group group =
      groups_[index].with_name("gradients, to hear of an abort").with_timeout(no_timeout);
  watches_->spawn(
      group.discard(group.rank()).then_result([this, index](const Result<Envelope>& result) {
        const std::scoped_lock lock(mutex_);
        // Otherwise the next roll call will tell.
        if (groups_.is_in_use(index) && result.error().code() == ErrorCode::aborted) {
          fail_locked(
              std::make_exception_ptr(Error(ErrorCode::aborted, "GradientReducer",
                                            result.error().reason(), result.error().ranks())));
        }
      }));
}

Future<void> Reducer::synchronise() {
  begin_closing();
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
  const Future<StateSource> mustered = muster(groups_.current(), description, progress_);
  const StateSource source = co_await mustered;
  try {
    co_await call_for_each_bucket(&CommHook::before_broadcast);
  } catch (...) {
    fail(std::current_exception());  // In `create`, nothing else would tell the other ranks.
    throw;
  }
  const Future<void> broadcast = broadcast_state(groups_.current(), state, source.rank);
  co_await broadcast;
  const std::scoped_lock lock(mutex_);
  progress_ = {source.steps, source.steps};
  awaits_update_ = false;
  groups_.end_step();
}

void Reducer::begin_closing() {
  const std::scoped_lock lock(mutex_);
  groups_.begin_closing();
}

Buffer Reducer::gradient(std::size_t parameter) const {
  check_index("GradientReducer::gradient", parameter);
  return buckets_[layout_.bucket_of(parameter)].gradient(parameter);
}

void Reducer::zero_gradients() {
  const auto lock = lock_between_steps("GradientReducer::zero_gradients");
  clear_gradients();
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
  const std::scoped_lock lock(mutex_);
  return loss_scale_;
}

void Reducer::clear_gradients() {
  for (std::size_t parameter = 0; parameter < layout_.parameters().size(); ++parameter) {
    kernels::zero(gradient(parameter));
  }
  tally_.reset();
}

void Reducer::begin_no_sync() {
  const auto lock = lock_between_steps("GradientReducer::no_sync");
  ++no_sync_depth_;
}

void Reducer::end_no_sync() noexcept {
  const std::scoped_lock lock(mutex_);
  --no_sync_depth_;
}

std::uint64_t Reducer::steps() const {
  const std::scoped_lock lock(mutex_);
  return progress_.steps;
}

std::vector<std::byte> Reducer::save_state() const {
  const auto lock = lock_between_steps("GradientReducer::save_state");
  if (failure_) {
    throw misuse("GradientReducer::save_state",
                 "a step has failed, which leaves the hook's state unspecified");
  }
  std::vector<GradBucket> views;
  views.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) {
    views.push_back(view_of(bucket, progress_.steps));
  }
  return save_checkpoint(owner(), {progress_.steps, loss_scale_}, *options_.hook, views);
}

void Reducer::load_state(std::span<const std::byte> saved) {
  const char* const operation = "GradientReducer::load_state";
  const auto lock = lock_between_steps(operation);
  States states = fresh_states();
  std::vector<GradBucket> views;
  views.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) {
    const GradBucket view = view_of(bucket, progress_.steps);
    views.push_back(view.with(view.buffer(), states[view.index()].get()));
  }
  const TrainingProgress loaded =
      load_checkpoint(operation, saved, owner(), {progress_.steps, loss_scale_}, views);
  progress_ = {loaded.steps, loaded.steps};
  loss_scale_ = loaded.loss_scale;
  awaits_update_ = false;
  adopt(std::move(states));
}

GradBucket Reducer::view_of(const Bucket& bucket, std::uint64_t step) const {
  return bucket.view(groups_.current(), step, has_data_, loss_scale_);
}

std::string Reducer::owner() const {
  return fmt::format("rank {} of {}\nthe hook {}\n{}", groups_.current().rank(),
                     groups_.current().size(), options_.hook->name(), layout_.description());
}

Reducer::States Reducer::fresh_states() const {
  States states(buckets_.size());
  std::ranges::generate(states, [this] { return options_.hook->make_state(); });
  return states;
}

void Reducer::adopt(States states) noexcept {
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    buckets_[index].state = std::move(states[index]);
  }
}

// The calls that return a future.

Future<StepSummary> Reducer::finish_step() {
  return exclusively<StepSummary>("GradientReducer::finish_step", /*may_be_marking=*/true,
                                  [this](bool was_marking) { return complete_step(was_marking); });
}

Future<void> Reducer::after_update() {
  return exclusively<void>("GradientReducer::after_update", /*may_be_marking=*/false,
                           [this](bool) { return show_update(); });
}

Future<void> Reducer::join() {
  return exclusively<void>("GradientReducer::join", /*may_be_marking=*/false,
                           [this](bool) { return shadow_steps(); });
}

Future<void> Reducer::regroup(const Group& group) {
  return exclusively<void>("GradientReducer::regroup", /*may_be_marking=*/true,
                           [this, group](bool) { return move_to(group); });
}

Future<void> Reducer::move_to(Group group) {
  abort("it is regrouping");  // Others may be in a step.
  // Now, to keep its place among the group's calls.
  const Future<Group> duplicate = group.duplicate();
  watches_->cancel();
  co_await drained(*watches_);
  watches_.emplace();
  co_await drain_step();
  {
    const std::scoped_lock lock(mutex_);
    failure_ = nullptr;
    step_.emplace();
  }
  const Group own = co_await duplicate;
  {
    const std::scoped_lock lock(mutex_);
    groups_ = StepGroups(own);
  }
  has_data_ = true;
  clear_gradients();
  co_await start();
  adopt(fresh_states());  // Only now, since the hook's `before_broadcast` needs the old ones.
}

// Order, and failure.

template <class T, class Work>
Future<T> Reducer::exclusively(const char* operation, bool may_be_marking, Work work) {
  std::unique_lock lock(mutex_);
  const bool was_marking = phase_ == Phase::marking;
  const char* const obstacle = phase_ == Phase::busy            ? a_future_is_pending
                               : no_sync_depth_ > 0             ? "it was called under `no_sync`"
                               : was_marking && !may_be_marking ? a_step_has_begun
                                                                : nullptr;
  if (obstacle != nullptr) {
    return make_failed_future<T>(misuse(operation, obstacle));
  }
  phase_ = Phase::busy;
  lock.unlock();
  return calls_.track(see_through<T>(std::move(work), was_marking));
}

template <class T, class Work>
Future<T> Reducer::see_through(Work work, bool was_marking) {
  const auto end = [](Reducer* self) {
    const std::scoped_lock lock(self->mutex_);
    self->phase_ = Phase::idle;
  };
  const std::unique_ptr<Reducer, decltype(end)> ending(this);
  try {
    co_return co_await work(was_marking);
  } catch (...) {
    fail(std::current_exception());
  }
  co_await drain_step();
  const std::scoped_lock lock(mutex_);
  std::rethrow_exception(failure_);
}

Future<void> Reducer::drain_step() {
  if (!roll_call_.valid()) {
    return drained(*step_);
  }
  return when_all(drained(*step_), roll_call_.recover([](const Error&) {}));
}

void Reducer::abort(std::string_view reason) {
  fail(std::make_exception_ptr(Error(ErrorCode::aborted, "GradientReducer",
                                     reason.empty() ? "it was aborted" : std::string(reason))));
}

void Reducer::fail(const std::exception_ptr& failure, const std::string& context) {
  const std::scoped_lock lock(mutex_);
  fail_locked(failure, context);
}

void Reducer::fail_locked(const std::exception_ptr& failure, const std::string& context) {
  failure_ = failure_ ? failure_ : failure;
  // Even after an earlier failure, since the groups may have changed. A second abort does nothing.
  groups_.abort(context + full_text_of(failure_));
  step_->cancel();
}

void Reducer::throw_if_failed() const {
  const std::scoped_lock lock(mutex_);
  if (failure_) {
    std::rethrow_exception(failure_);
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
