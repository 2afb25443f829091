// The course of a reducer's step, on a rank with data and on a rank that has called `join`.

#include <antiphon/coroutine.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/api/call.hpp"
#include "actors/training/bad_alloc.hpp"
#include "actors/training/reducer/reducer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

namespace antiphon::detail {
namespace {

Error never_marked(const BucketLayout& layout, std::span<const std::size_t> parameters) {
  constexpr std::size_t max_named = 8;
  std::string names;
  for (const std::size_t parameter : parameters.first(std::min(parameters.size(), max_named))) {
    names += (names.empty() ? "" : ", ") + layout.label_of(parameter);
  }
  if (parameters.size() > max_named) {
    names += fmt::format(" and {} more", parameters.size() - max_named);
  }
  return misuse(
      "GradientReducer::finish_step",
      fmt::format("no gradient was marked for {}; see `mark_unused` and `allow_unused`", names));
}

/// Has a worker call `member` of `hook`, which outlives the future. Never call it on the loop.
Future<void> call_hook(const CommHook& hook, Future<void> (CommHook::*member)(GradBucket) const,
                       GradBucket bucket) {
  std::optional<Future<void>> result;
  WorkerPool& workers = Call::runtime(bucket.group())->worker_pool();
  workers.run(message::RunHook{&hook, member, &bucket, &result});
  return std::move(result).value();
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
      throw misuse(operation, fmt::format("{} was marked, but {}", layout_.label_of(parameter),
                                          a_future_is_pending));
    }
    if (ready_.is_marked(parameter)) {
      throw misuse(operation,
                   fmt::format("{} was marked twice in one step; to accumulate, use `no_sync`",
                               layout_.label_of(parameter)));
    }
    if (was_used) {
      ready_.record_use(parameter);
    }
    if (no_sync_depth_ == 0) {
      if (std::exchange(phase_, Phase::marking) == Phase::idle) {
        begin_step(/*has_data=*/true);
      }
      record_mark(parameter);
    }
  } catch (...) {
    fail_locked(current_failure(operation));
    std::rethrow_exception(failure_);
  }
}

void Reducer::begin_step(bool has_data) {
  groups_.begin_step();
  has_data_ = has_data;
  const std::uint64_t scale = has_data ? std::bit_cast<std::uint64_t>(loss_scale_) : 0;
  step_header_ = {has_data ? 1U : 0U, steps_, scale >> 32U, scale & 0xFFFF'FFFFU};
  step_header_summed_ = step_->track(groups_.current().all_reduce(step_header_));
}

Future<int> Reducer::check_step_header() {
  co_await step_header_summed_;
  const auto [ranks, steps, upper_bits, lower_bits] = step_header_;
  const int rank = groups_.current().rank();
  if (steps != steps_ * static_cast<std::uint64_t>(groups_.current().size())) {
    throw Error(ErrorCode::mismatch, "GradientReducer",
                fmt::format("rank {} has made {} steps, but another rank has made a different "
                            "number; all must load states of the same step",
                            rank, steps_),
                {rank});
  }
  if (ranks > 0) {
    // If the ranks' scales differ, at least one scale differs from this mean of their bits.
    const auto scale = std::bit_cast<double>(((upper_bits / ranks) << 32U) | (lower_bits / ranks));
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
  co_return static_cast<int>(ranks);
}

void Reducer::record_mark(std::size_t parameter) {
  if (const auto full = ready_.mark(parameter)) {
    buckets_[*full].order_after_gradients();
    // The hook runs in a continuation, so that it blocks neither the backward pass nor the loop. It
    // must not start before `spawn` returns: a `spawn` that runs out of memory waits for its
    // future, and a hook that fails takes `mutex_`, which the caller may hold.
    Promise<void> spawned;
    Future<void> start =
        when_all(Access::make(Call::runtime(groups_.current())->success()), spawned.get_future());
    step_->spawn(start.then([this, index = *full] { return reduce_bucket(index); }));
    spawned.set_value();
  }
}

Future<void> Reducer::reduce_bucket(std::size_t index) try {
  const Bucket& bucket = buckets_[index];
  bucket.copy_in(ready_.flags());
  const GradBucket view = view_of(bucket, steps_);
  const Future<void> averaged = call_hook(*options_.hook, &CommHook::run, view);
  co_await averaged;
  bucket.copy_out(ready_.flags());
} catch (...) {
  fail(current_failure("GradientReducer::finish_step"), index);
  buckets_[index].wait_for_stream();
  throw;
}

Future<StepSummary> Reducer::run_finish_step() {
  throw_if_failed();
  const std::vector<std::size_t> unmarked = ready_.unmarked();
  if (!unmarked.empty() && !options_.allow_unused) {
    throw never_marked(layout_, unmarked);
  }
  if (const std::scoped_lock lock(mutex_); !groups_.is_in_step()) {
    begin_step(/*has_data=*/true);
  }
  std::ranges::for_each(unmarked, [this](std::size_t parameter) { record_mark(parameter); });
  const int ranks_with_data = co_await check_step_header();
  co_return co_await close_step(ranks_with_data);
}

Future<StepSummary> Reducer::close_step(int ranks_with_data) {
  co_await step_->join();
  std::vector<GradientFlags> flags(ready_.flags().begin(), ready_.flags().end());
  locked([this] { groups_.begin_closing(); });
  co_await groups_.current().all_reduce(flags, ReduceOp::BOR);
  ready_.reset();
  StepSummary summary{.ranks_with_data = ranks_with_data, .used = {flags.begin(), flags.end()}};
  summary.overflowed =
      std::ranges::any_of(flags, [](GradientFlags each) { return (each & has_overflowed) != 0; });
  if (summary.overflowed) {
    for (const GradBucket& view : bucket_views()) {
      options_.hook->on_overflow(view);
    }
  }
  const std::scoped_lock lock(mutex_);
  groups_.end_step();
  ++steps_;
  awaits_update_ = true;
  weights_.step = has_data_ ? steps_ : weights_.step;
  co_return summary;
}

Future<void> Reducer::run_after_update() {
  throw_if_failed();
  awaits_update_ = false;
  if (steps_ > 0) {
    locked([this] { groups_.begin_update(); });
    co_await call_for_each_bucket(&CommHook::after_update);
    locked([this] { groups_.end_update(); });
  }
}

Future<void> Reducer::call_for_each_bucket(Future<void> (CommHook::*member)(GradBucket) const) {
  const std::uint64_t last_step = steps_ > 0 ? steps_ - 1 : 0;
  for (const Bucket& bucket : buckets_) {
    const GradBucket view = view_of(bucket, last_step);
    Future<void> called = step_->track(call_hook(*options_.hook, member, view));
    const Future<void> done = called.then_result([&bucket](const Result<void>& result) {
      bucket.wait_for_stream();
      result.value();
    });
    co_await done;
  }
}

// Takes part in the other ranks' steps, with zero gradients, until no rank has data.
Future<void> Reducer::run_join() {
  throw_if_failed();
  if (awaits_update_) {
    co_await run_after_update();  // The ranks that joined earlier are waiting in this call.
  }
  ready_.reset();
  while (true) {
    locked([this] { begin_step(/*has_data=*/false); });
    const int ranks_with_data = co_await check_step_header();
    if (ranks_with_data == 0) {
      break;
    }
    for (const std::size_t parameter : ready_.unmarked()) {
      record_mark(parameter);
    }
    co_await close_step(ranks_with_data);
    co_await run_after_update();
  }
  co_await synchronise();
  has_data_ = true;
  clear_gradients();
}

}  // namespace antiphon::detail
