#include "actors/reducer/reducer.hpp"

#include <antiphon/coroutine.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/promise.hpp>

#include "actors/front/call.hpp"
#include "actors/reducer/checkpoint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace antiphon::detail {
namespace {

constexpr const char* group_name = "gradients";
constexpr const char* a_future_is_pending = "an earlier future of this reducer is still pending";
constexpr const char* a_step_has_begun = "a step has begun, and `finish_step` has not been called";

Error misuse(const char* operation, std::string reason) {
  return {ErrorCode::invalid_argument, operation, std::move(reason)};
}

Error never_marked(const Layout& layout, std::span<const std::size_t> parameters) {
  constexpr std::size_t max_named = 8;
  std::string names;
  for (const std::size_t parameter : parameters.first(std::min(parameters.size(), max_named))) {
    names += (names.empty() ? "" : ", ") + layout.title_of(parameter);
  }
  if (parameters.size() > max_named) {
    names += fmt::format(" and {} more", parameters.size() - max_named);
  }
  return misuse(
      "GradientReducer::finish_step",
      fmt::format("no gradient was marked for {}; see `mark_unused` and `allow_unused`", names));
}

/// Completes when nothing in `scope` is pending, whatever has failed.
Future<void> drained(Scope& scope) {
  return scope.join().recover([](const Error&) {});
}

}  // namespace

Reducer::Reducer(const Group& group, std::vector<Parameter> parameters,
                 const ReducerOptions& options)
    : layout_(std::move(parameters), options),
      options_(options),
      group_(group.with_name(group_name)) {
  for (std::size_t index = 0; index < layout_.buckets().size(); ++index) {
    buckets_.emplace_back(layout_, index,
                          Call::engine(group)->allocate(Bucket::bytes_for(layout_, index)));
  }
  adopt(fresh_states());
}

Reducer::~Reducer() {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::idle) {
    fail_locked(std::make_exception_ptr(Error(ErrorCode::cancelled, "GradientReducer",
                                              "it was destroyed in the middle of its work")));
  }
}

// Between steps.

Future<void> Reducer::start() {
  const Group other = co_await group_.duplicate();
  {
    const std::scoped_lock lock(mutex_);
    other_group_ = other.with_name(group_name);
  }
  co_await synchronise();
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
  const Future<std::uint64_t> mustered = muster(group_, description, progress_, state);
  const std::uint64_t steps = co_await mustered;
  const std::scoped_lock lock(mutex_);
  progress_ = {steps, steps};
  change_groups();
}

void Reducer::begin_closing() {
  const std::scoped_lock lock(mutex_);
  is_closing_ = true;
}

void Reducer::change_groups() noexcept {
  std::swap(group_, other_group_);
  is_closing_ = false;
}

const Buffer& Reducer::gradient(std::size_t parameter) const {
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
  std::vector<HookState*> states(buckets_.size());
  std::ranges::transform(buckets_, states.begin(),
                         [](const Bucket& bucket) { return bucket.state.get(); });
  return save_checkpoint(owner(), progress_.steps, states);
}

void Reducer::load_state(std::span<const std::byte> saved) {
  const auto lock = lock_between_steps("GradientReducer::load_state");
  States loaded = fresh_states();
  std::vector<HookState*> states(loaded.size());
  std::ranges::transform(loaded, states.begin(), [](const auto& state) { return state.get(); });
  const std::uint64_t steps = load_checkpoint(saved, owner(), states);
  progress_ = {steps, steps};
  adopt(std::move(loaded));
}

std::string Reducer::owner() const {
  return fmt::format("rank {} of {}\nthe hook {}\n{}", group_.rank(), group_.size(),
                     options_.hook->name(), layout_.description());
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

// A step.

void Reducer::mark(const char* operation, std::size_t parameter, bool is_used) {
  check_index(operation, parameter);
  const std::scoped_lock lock(mutex_);
  if (failure_) {
    return;
  }
  try {
    if (phase_ == Phase::busy) {
      throw misuse(operation, fmt::format("{} was marked, but {}", layout_.title_of(parameter),
                                          a_future_is_pending));
    }
    if (tally_.is_marked(parameter)) {
      throw misuse(operation,
                   fmt::format("{} was marked twice in one step; to accumulate, use `no_sync`",
                               layout_.title_of(parameter)));
    }
    if (is_used) {
      tally_.note_use(parameter);
    }
    if (no_sync_depth_ == 0) {
      if (std::exchange(phase_, Phase::marking) == Phase::idle) {
        call_roll(/*has_data=*/true);
      }
      count_in(parameter);
    }
  } catch (...) {
    fail_locked(std::current_exception());
    throw;
  }
}

void Reducer::call_roll(bool has_data) {
  has_data_ = has_data;
  roll_ = {has_data ? 1U : 0U, progress_.steps};
  roll_call_ = step_->track(group_.all_reduce(roll_));
}

Future<int> Reducer::hear_roll() {
  co_await roll_call_;
  if (roll_[1] != progress_.steps * static_cast<std::uint64_t>(group_.size())) {
    throw Error(
        ErrorCode::mismatch, "GradientReducer",
        fmt::format(
            "rank {} has made {} steps, but another has not; all must load states of the same step",
            group_.rank(), progress_.steps),
        {group_.rank()});
  }
  co_return static_cast<int>(roll_[0]);
}

void Reducer::count_in(std::size_t parameter) {
  if (const auto full = tally_.mark(parameter)) {
    // As a continuation, the hook holds up neither the backward pass nor the loop.
    Future<void> now = Access::make(Call::engine(group_)->success());
    step_->spawn(now.then([this, index = *full] { return reduce(index); }));
  }
}

Future<void> Reducer::reduce(std::size_t index) try {
  const Bucket& bucket = buckets_[index];
  bucket.gather(tally_.used());
  const Future<void> averaged = options_.hook->run(bucket.view(group_, progress_.steps, has_data_));
  co_await averaged;
  bucket.scatter();
} catch (...) {
  fail(std::current_exception(), fmt::format("the hook failed on bucket {}: ", index));
  throw;
}

Future<StepSummary> Reducer::finish_step() {
  return exclusively<StepSummary>("GradientReducer::finish_step", /*may_be_marking=*/true,
                                  [this](bool was_marking) { return complete_step(was_marking); });
}

Future<StepSummary> Reducer::complete_step(bool was_marking) {
  throw_if_failed();
  const std::vector<std::size_t> unmarked = tally_.unmarked();
  if (!unmarked.empty() && !options_.allow_unused) {
    throw never_marked(layout_, unmarked);
  }
  if (!was_marking) {
    call_roll(/*has_data=*/true);
  }
  std::ranges::for_each(unmarked, [this](std::size_t parameter) { count_in(parameter); });
  const int ranks_with_data = co_await hear_roll();
  co_return co_await close_step(ranks_with_data);
}

Future<StepSummary> Reducer::close_step(int ranks_with_data) {
  co_await step_->join();
  std::vector<std::uint8_t> used(tally_.used().begin(), tally_.used().end());
  begin_closing();
  co_await group_.all_reduce(used, ReduceOp::BOR);
  tally_.reset();
  const std::scoped_lock lock(mutex_);
  change_groups();
  ++progress_.steps;
  progress_.trained = has_data_ ? progress_.steps : progress_.trained;
  co_return StepSummary{ranks_with_data, std::vector<bool>(used.begin(), used.end())};
}

Future<void> Reducer::after_update() {
  return exclusively<void>("GradientReducer::after_update", /*may_be_marking=*/false,
                           [this](bool) { return show_update(); });
}

Future<void> Reducer::show_update() {
  throw_if_failed();
  for (std::size_t index = 0; progress_.steps > 0 && index < buckets_.size(); ++index) {
    const Future<void> seen =
        options_.hook->after_update(buckets_[index].view(group_, progress_.steps - 1, has_data_));
    co_await seen;
  }
}

// Changes of membership.

Future<void> Reducer::join() {
  return exclusively<void>("GradientReducer::join", /*may_be_marking=*/false,
                           [this](bool) { return shadow_steps(); });
}

Future<void> Reducer::shadow_steps() {
  throw_if_failed();
  tally_.reset();
  while (true) {
    call_roll(/*has_data=*/false);
    const int ranks_with_data = co_await hear_roll();
    if (ranks_with_data == 0) {
      break;
    }
    for (const std::size_t parameter : tally_.unmarked()) {
      count_in(parameter);
    }
    co_await close_step(ranks_with_data);
    co_await show_update();
  }
  co_await synchronise();
  has_data_ = true;
  clear_gradients();
}

Future<void> Reducer::regroup(const Group& group) {
  return exclusively<void>("GradientReducer::regroup", /*may_be_marking=*/true,
                           [this, group](bool was_marking) { return move_to(group, was_marking); });
}

Future<void> Reducer::move_to(Group group, bool was_marking) {
  if (was_marking) {
    fail(std::make_exception_ptr(
        Error(ErrorCode::cancelled, "GradientReducer::regroup", "it gave up a step")));
  }
  const Future<Group> duplicate =
      group.duplicate();  // Now, to keep its place among the group's calls.
  co_await drained(*step_);
  {
    const std::scoped_lock lock(mutex_);
    failure_ = nullptr;
    step_.emplace();
  }
  const Group own = co_await duplicate;
  {
    const std::scoped_lock lock(mutex_);
    group_ = own.with_name(group_name);
  }
  adopt(fresh_states());
  has_data_ = true;
  clear_gradients();
  co_await start();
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
  co_await drained(*step_);
  const std::scoped_lock lock(mutex_);
  std::rethrow_exception(failure_);
}

void Reducer::fail(const std::exception_ptr& failure, const std::string& context) {
  const std::scoped_lock lock(mutex_);
  fail_locked(failure, context);
}

void Reducer::fail_locked(const std::exception_ptr& failure, const std::string& context) {
  if (!failure_) {
    failure_ = failure;
    const std::string reason = context + Error::from(failure).what();
    group_.abort(reason);
    if (is_closing_) {
      other_group_.abort(reason);
    }
    step_->cancel();
  }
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
