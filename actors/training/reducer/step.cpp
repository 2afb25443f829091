// The course of a reducer's step, on a rank with data and on one that has joined.

#include <antiphon/coroutine.hpp>

#include "actors/api/call.hpp"
#include "actors/training/reducer/reducer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace antiphon::detail {
namespace {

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

}  // namespace

void Reducer::mark(const char* operation, std::size_t parameter, bool was_used) {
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
    if (was_used) {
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
  groups_.begin_step();
  has_data_ = has_data;
  const std::uint64_t scale = has_data ? std::bit_cast<std::uint64_t>(loss_scale_) : 0;
  roll_ = {has_data ? 1U : 0U, progress_.steps, scale >> 32U, scale & 0xFFFF'FFFFU};
  roll_call_ = step_->track(groups_.current().all_reduce(roll_));
}

Future<int> Reducer::hear_roll() {
  co_await roll_call_;
  const int rank = groups_.current().rank();
  if (roll_[1] != progress_.steps * static_cast<std::uint64_t>(groups_.current().size())) {
    throw Error(ErrorCode::mismatch, "GradientReducer",
                fmt::format("rank {} has made {} steps, but another has not; "
                            "all must load states of the same step",
                            rank, progress_.steps),
                {rank});
  }
  if (const std::uint64_t ranks = roll_[0]; ranks > 0) {
    // If the ranks' scales differ, at least one of them differs from this mean of their bits.
    const auto scale = std::bit_cast<double>(((roll_[2] / ranks) << 32U) | (roll_[3] / ranks));
    const std::scoped_lock lock(mutex_);
    if (!has_data_) {
      loss_scale_ = scale;
    } else if (scale != loss_scale_) {
      throw Error(ErrorCode::mismatch, "GradientReducer",
                  fmt::format("rank {} has the loss scale {}, but another rank has a different one",
                              rank, loss_scale_),
                  {rank});
    }
  }
  co_return static_cast<int>(roll_[0]);
}

void Reducer::count_in(std::size_t parameter) {
  if (const auto full = tally_.mark(parameter)) {
    buckets_[*full].follow_the_program();
    // As a continuation, the hook holds up neither the backward pass nor the loop.
    Future<void> now = Access::make(Call::runtime(groups_.current())->success());
    step_->spawn(now.then([this, index = *full] { return reduce(index); }));
  }
}

Future<void> Reducer::reduce(std::size_t index) try {
  const Bucket& bucket = buckets_[index];
  bucket.gather(tally_.findings());
  const Future<void> averaged = options_.hook->run(view_of(bucket, progress_.steps));
  co_await averaged;
  bucket.scatter(tally_.findings());
} catch (...) {
  fail(std::current_exception(), fmt::format("the hook failed on bucket {}: ", index));
  buckets_[index].await_work();
  throw;
}

Future<StepSummary> Reducer::complete_step(bool was_marking) {
  throw_if_failed();
  const std::vector<std::size_t> unmarked = tally_.unmarked();
  if (!unmarked.empty() && !options_.allow_unused) {
    throw never_marked(layout_, unmarked);
  }
  if (!was_marking) {
    const std::scoped_lock lock(mutex_);
    call_roll(/*has_data=*/true);
  }
  std::ranges::for_each(unmarked, [this](std::size_t parameter) { count_in(parameter); });
  const int ranks_with_data = co_await hear_roll();
  co_return co_await close_step(ranks_with_data);
}

Future<StepSummary> Reducer::close_step(int ranks_with_data) {
  co_await step_->join();
  std::vector<Findings> findings(tally_.findings().begin(), tally_.findings().end());
  begin_closing();
  co_await groups_.current().all_reduce(findings, ReduceOp::BOR);
  tally_.reset();
  StepSummary summary{.ranks_with_data = ranks_with_data,
                      .used = {findings.begin(), findings.end()}};
  summary.overflowed =
      std::ranges::any_of(findings, [](Findings found) { return (found & has_overflowed) != 0; });
  if (summary.overflowed) {
    for (const Bucket& bucket : buckets_) {
      options_.hook->on_overflow(view_of(bucket, progress_.steps));
    }
  }
  const std::scoped_lock lock(mutex_);
  groups_.end_step();
  ++progress_.steps;
  awaits_update_ = true;
  progress_.trained = has_data_ ? progress_.steps : progress_.trained;
  co_return summary;
}

Future<void> Reducer::show_update() {
  throw_if_failed();
  awaits_update_ = false;
  if (progress_.steps > 0) {
    {
      const std::scoped_lock lock(mutex_);
      groups_.begin_update();
    }
    co_await call_for_each_bucket(&CommHook::after_update);
    const std::scoped_lock lock(mutex_);
    groups_.end_update();
  }
}

Future<void> Reducer::call_for_each_bucket(Future<void> (CommHook::*member)(GradBucket) const) {
  const std::uint64_t last_step = progress_.steps > 0 ? progress_.steps - 1 : 0;
  for (const Bucket& bucket : buckets_) {
    Future<void> called = step_->track(((*options_.hook).*member)(view_of(bucket, last_step)));
    const Future<void> settled = called.then_result([&bucket](const Result<void>& result) {
      bucket.await_work();
      result.value();
    });
    co_await settled;
  }
}

Future<void> Reducer::shadow_steps() {
  throw_if_failed();
  if (awaits_update_) {
    co_await show_update();  // The ranks that joined earlier are waiting in theirs.
  }
  tally_.reset();
  while (true) {
    {
      const std::scoped_lock lock(mutex_);
      call_roll(/*has_data=*/false);
    }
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

}  // namespace antiphon::detail
