#include "tests/conformance/conformance.hpp"
#include "tests/support/model.hpp"

#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>

namespace test {
namespace {

/// A bucket for each parameter.
ReducerOptions separate_buckets(const Hook& hook = {}) {
  return {.hook = hook, .first_bucket_bytes = 0, .bucket_bytes = 0};
}

float odd_number(int rank) { return static_cast<float>((2 * rank) + 1); }

Floats filled(std::size_t count, float value) {
  Floats values(count, value);
  return values;
}

/// A gradient whose mean over `size` ranks is `mean_of(size)`.
Floats of_rank(int rank, std::size_t count) { return filled(count, odd_number(rank)); }
Floats mean_of(int size, std::size_t count) { return filled(count, static_cast<float>(size)); }

BOOST_AUTO_TEST_SUITE(reducers)

ON_EVERY_RANK(start_from_rank_0s_weights_and_average_each_type_wherever_the_gradient_lives) {
  const float own = odd_number(rank);
  Floats a(large, own);
  std::vector<double> b(small, own);
  std::vector<BFloat16> c(6, BFloat16(own));
  Floats gradient_of_c(c.size());
  Floats none;
  int statistic = rank + 7;
  auto reducer = GradientReducer::create(
                     world, {{"a", a}, {"b", b}, {"none", none}, {"c", c, {2, 3}, gradient_of_c}},
                     {.first_bucket_bytes = 8, .extra_state = {statistic}})
                     .get();
  CHECK(a == Floats(large, 1) && b.back() == 1 && c.back() == 1 && statistic == 7);
  CHECK(reducer.bucket_count() == 3 && reducer.gradient(3) == Buffer(gradient_of_c));
  for (std::uint64_t step = 1; step <= 2; ++step) {
    std::ranges::fill(reducer.gradient<float>(0), own);
    std::ranges::fill(reducer.gradient<double>(1), own + 1e-12);
    std::ranges::fill(gradient_of_c, own);
    for (const std::size_t parameter : {0U, 1U, 2U, 3U}) {
      reducer.mark_ready(parameter);
    }
    const StepSummary summary = reducer.finish_step().get();
    CHECK(summary.ranks_with_data == size && summary.used == std::vector(4, true) &&
          reducer.steps() == step);
    CHECK(std::ranges::equal(reducer.gradient<float>(0), mean_of(size, large)));
    CHECK(std::abs(reducer.gradient<double>(1).back() - size - 1e-12) < 1e-14);
    CHECK_EQ(gradient_of_c, mean_of(size, 6));
  }
  CHECK(GradientReducer::create(world, {}).get().finish_step().get().used.empty());
}

ON_EVERY_RANK(send_each_bucket_once_it_is_full_in_any_order_from_any_thread) {
  constexpr int count = 6;
  std::latch reduced(count);
  // Two stages, of which the second starts in a continuation.
  const auto hook = [&](const GradBucket& bucket) -> Future<void> {
    CHECK(bucket.gradients().front() == bucket.buffer() && bucket.device() == Device() &&
          bucket.stream() == Stream());
    CHECK_EQ(bucket.parameters().front().name, "p" + std::to_string(count - 1 - bucket.index()));
    CHECK_EQ(bucket.is_last(), bucket.index() == count - 1);
    int ranks = 1;
    co_await bucket.group().all_reduce(ranks);
    co_await bucket.group().all_reduce(bucket.buffer());
    kernels::scale(bucket.buffer(), 1.0 / ranks);
    reduced.count_down();
  };
  Model model(world, {{1}, {2}, {3}, {4}, {5}, {large}}, separate_buckets(hook));
  const auto mark = [&](int first) {
    for (int turn = first; turn < count; turn += 2) {
      const auto parameter = static_cast<std::size_t>((turn + rank) % count);
      std::ranges::fill(model.reducer.gradient<float>(parameter), odd_number(rank));
      model.reducer.mark_ready(parameter);
    }
  };
  std::jthread other(mark, 1);
  mark(0);
  other.join();
  reduced.wait();  // The hooks run although no thread waits for the step.
  model.reducer.finish_step().get();
  CHECK(std::ranges::all_of(model.gradients(), [&](float each) {
    return std::abs(each - static_cast<float>(size)) < 1e-5;
  }));
}

ON_EVERY_RANK(accumulate_without_sending_and_count_what_is_unused_as_zeros) {
  Model model(world, {{1}, {1}, {1}, {1}}, {.allow_unused = true});
  GradientReducer& reducer = model.reducer;
  model.step({9, 9, 9, 9});
  reducer.zero_gradients();
  const auto add_to = [&](std::size_t parameter) {
    reducer.gradient<float>(parameter)[0] += static_cast<float>(size);
    reducer.mark_ready(parameter);
  };
  const std::uint64_t operations = runtime.counters().operations_started;
  for (int pass = 0; pass < 2; ++pass) {
    const auto accumulating = reducer.no_sync();
    add_to(0);
    add_to(1);
    CHECK_FAILS(reducer.finish_step(), invalid_argument, "no_sync");
  }
  CHECK_EQ(runtime.counters().operations_started, operations);
  add_to(0);
  reducer.gradient<float>(2)[0] = reducer.gradient<float>(3)[0] = 100;
  rank == last ? add_to(2) : reducer.mark_unused(2);
  CHECK_EQ(reducer.finish_step().get().used, std::vector{true, true, true, false});
  const auto ranks = static_cast<float>(size);
  CHECK_EQ(model.gradients(), Floats{0, (100 + ranks) / ranks, 2 * ranks, 3 * ranks});
}

ON_EVERY_RANK(let_ranks_run_out_of_data_early_and_end_with_the_last_ones_weights) {
  for (const char* hook : {"allreduce", "powersgd"}) {
    int momentum = 0;
    Model model(world, {{16, 16}, {3}},
                {.hook = hook, .first_bucket_bytes = 0, .extra_state = {momentum}});
    for (int epoch = 1; epoch <= 2; ++epoch) {
      for (int step = 0; step < rank; ++step) {
        model.backward(Floats(model.count(), static_cast<float>(size)));
        const int ranks = model.reducer.finish_step().get().ranks_with_data;
        CHECK_EQ(ranks, last - step);
        CHECK(std::abs(model.gradients().back() - static_cast<float>(ranks)) < 1e-3);
        ++model.weights[1][0];
        ++momentum;
      }
      model.reducer.join().get();
      CHECK(model.weights[1][0] == static_cast<float>(1 + (epoch * last)) &&
            momentum == epoch * last);
      CHECK_EQ(model.reducer.steps(), static_cast<std::uint64_t>(epoch * last));
    }
  }
}

ON_EVERY_RANK(continue_after_a_shrink_from_the_rank_with_the_most_steps, .ranks = 2) {
  Model model(world, {{small}, {large}}, separate_buckets("bf16"));
  const std::vector<std::byte> fresh = model.reducer.save_state();
  model.step(of_rank(rank, model.count()));
  model.weights[0][0] = static_cast<float>(10 * rank);
  if (rank == 0 && size > 2) {
    model.reducer.load_state(fresh);  // As if the step had failed here.
  }
  synchronize();
  if (rank == last) {
    return;
  }
  model.backward(of_rank(rank, model.count()));
  CHECK(!model.reducer.finish_step().result().ok());
  CHECK_FAILS([&] { return model.reducer.save_state(); }, invalid_argument, "failed");
  const Group rest = world.shrink().get();
  model.reducer.regroup(rest).get();
  CHECK(model.reducer.steps() == 1 && model.weights[0][0] == (size > 2 ? 10 : 0));
  CHECK(std::abs(model.step(of_rank(rank, model.count())).back() - static_cast<float>(last)) <
        0.05);
}

ON_EVERY_RANK(fail_everywhere_naming_a_gradient_that_is_marked_twice_or_never) {
  Model model(world, {{1}, {2}, {3}}, separate_buckets());
  GradientReducer& reducer = model.reducer;
  CHECK_FAILS([&] { reducer.mark_ready(3); }, invalid_argument, "`parameter` is 3");
  const auto check_failure = [&](const char* words) {
    const auto outcome = reducer.finish_step().result();
    CHECK(!outcome.ok() && outcome.error().reason().find(words) != std::string::npos &&
          outcome.error().code() ==
              (rank == last ? ErrorCode::invalid_argument : ErrorCode::aborted));
    CHECK(!reducer.finish_step().result().ok());
    reducer.regroup(world).get();
    CHECK_EQ(model.step(of_rank(rank, 6)), mean_of(size, 6));
  };

  model.backward(Floats(6));
  if (rank == last) {
    CHECK_FAILS([&] { reducer.zero_gradients(); }, invalid_argument, "has begun");
    CHECK_FAILS(reducer.join(), invalid_argument, "has begun");
    CHECK_FAILS([&] { reducer.mark_ready(1); }, invalid_argument, "\"p1\"", "twice");
  }
  check_failure("parameter 1 (\"p1\") was marked twice");

  rank == last ? reducer.mark_ready(1) : model.backward(Floats(6));
  check_failure(R"(no gradient was marked for parameter 0 ("p0"), parameter 2 ("p2"))");
}

ON_EVERY_RANK(fail_everywhere_when_a_hook_throws_before_or_after_its_collective) {
  for (const bool is_late : {false, true}) {
    const auto hook = [&](const GradBucket& bucket) -> Future<void> {
      const bool throws = rank == last && bucket.index() == 1;
      if (!throws || is_late) {
        co_await bucket.group().all_reduce(bucket.buffer());
      }
      if (throws) {
        throw std::domain_error("no good");
      }
    };
    Model model(world, {{small}, {large}}, separate_buckets(hook));
    model.backward(Floats(model.count()));
    if (rank == last) {
      synchronize();  // The other ranks fail even before this rank calls `finish_step`.
      CHECK_EQ(model.reducer.finish_step().result().error().reason(), "no good");
    } else {
      CHECK_FAILS(model.reducer.finish_step(), aborted, "the hook failed on bucket 1", "no good");
      synchronize();
    }
  }
}

ON_EVERY_RANK(fail_promptly_where_the_hooks_are_waiting_for_something_else, .ranks = 2) {
  Promise<void> never;
  const auto hook = [&](const GradBucket&) -> Future<void> {
    // Not a barrier, which the failure could cancel on a slow rank, and so fail another's hook.
    if (rank == last) {
      for (int source = 0; source < last; ++source) {
        co_await world.discard(source);
      }
      throw std::domain_error("no good");
    }
    co_await world.send(rank, last);
    co_await never.get_future();
  };
  Model model(world, {{1}}, {.hook = hook});
  model.backward({1});
  CHECK(model.reducer.finish_step().result().error().reason().ends_with("no good"));
  synchronize();
}

ON_EVERY_RANK(fail_the_other_ranks_when_one_aborts_between_steps, .ranks = 2) {
  Model model(world, {{1}});
  for (const char* words : {"out of data", "regrouping"}) {
    if (rank != last) {
      model.backward({1});
      CHECK_FAILS(model.reducer.finish_step(), aborted, words);
    } else if (words[0] == 'o') {
      model.reducer.abort(words);
    }
    model.reducer.regroup(world).get();
  }
  try {
    Model unwound(world, {{1}});
    if (rank == last) {
      throw std::domain_error("no good");
    }
    unwound.backward({1});
    CHECK_FAILS(unwound.reducer.finish_step(), aborted, "destroyed");
  } catch (const std::domain_error&) {
    CHECK_EQ(rank, last);
  }
  synchronize();
}

ON_EVERY_RANK(work_in_a_coroutine_with_options_in_braces) {
  const auto train = [](Group group) -> Future<float> {
    Floats weights(4);
    const std::vector<Parameter> parameters{{"w", weights}};
    GradientReducer reducer = co_await GradientReducer::create(group, parameters, {.hook = "bf16"});
    reducer.gradient<float>(0)[3] = static_cast<float>(group.size());
    reducer.mark_ready(0);
    co_await reducer.finish_step();
    co_return reducer.gradient<float>(0)[3];
  };
  CHECK_EQ(train(world).get(), static_cast<float>(size));
}

ON_EVERY_RANK(can_be_cancelled_or_destroyed_in_the_middle_of_a_step) {
  Promise<void> never;
  Model stuck(world, {{1}}, {.hook = [&](const GradBucket&) { return never.get_future(); }});
  stuck.backward({1});
  auto step = stuck.reducer.finish_step();
  CHECK_FAILS(stuck.reducer.after_update(), invalid_argument, "still pending");
  synchronize();
  step.cancel();
  CHECK(!step.result().ok() && !never.set_value());

  std::optional<Model> model(std::in_place, world, Shapes{{large}, {large}}, separate_buckets());
  if (rank == last) {
    model->reducer.mark_ready(0);
    model.reset();
  } else {
    model->backward(Floats(2 * large));
    CHECK_FAILS(model->reducer.finish_step(), aborted, "destroyed");
  }
  synchronize();
}

// The log warns of a failure that the program ignores, unless the failure is `cancelled`.
ON_EVERY_RANK(fail_a_cancelled_call_as_cancelled_even_if_an_abort_came_first) {
  std::latch hook_started(1);
  std::latch may_return(1);
  const auto hook = [&](const GradBucket&) {
    hook_started.count_down();
    may_return.wait();
    return make_ready_future();
  };
  Model model(world, {{1}}, {.hook = hook});
  model.backward({1});
  hook_started.wait();
  synchronize();
  model.reducer.abort("out of data");
  auto step = model.reducer.finish_step();
  step.cancel();
  may_return.count_down();
  CHECK_FAILS(step, cancelled, "out of data");
  synchronize();
}

ON_EVERY_RANK(report_how_the_ranks_models_differ, .ranks = 2) {
  const bool odd = rank == last;
  const auto creating = [&](const Shapes& shapes, const ReducerOptions& options = {}) {
    return [=, this] { const Model model(world, shapes, options); };
  };
  const std::string other = "but rank " + std::to_string(last) + " has ";
  CHECK_FAILS(creating({{4}, odd ? Shapes::value_type{3, 2} : Shapes::value_type{2, 3}}), mismatch,
              "rank 0 has parameter 1 (\"p1\") as f32[2, 3], " + other +
                  "parameter 1 (\"p1\") as f32[3, 2]");
  CHECK_FAILS(creating(Shapes(odd ? 1 : 2, {1})), mismatch,
              "2 parameters, " + other + "1 parameters");
  CHECK_FAILS(creating({{1}}, {.hook = odd ? "f16" : "bf16"}), mismatch,
              "the hook bf16, " + other + "the hook f16");
  CHECK_FAILS(creating({{1}, {1}}, odd ? separate_buckets() : ReducerOptions()), mismatch,
              "gradient 0 in bucket 1");

  Floats weights(6);
  const auto refused = GradientReducer::create(world, {{"w", weights, {odd ? 7U : 6U}}}).result();
  CHECK(!refused.ok() &&
        refused.error().reason().find("has the shape [7], but 6 weights") != std::string::npos);
  synchronize();
}

ON_EVERY_RANK(reject_bad_parameters) {
  Floats weights(6);
  Floats other(5);
  std::vector<int> whole(6);
  const Group alone = world.split(rank).get();
  const auto create = [&](std::vector<Parameter> parameters) {
    return GradientReducer::create(alone, std::move(parameters));
  };
  CHECK_FAILS(create({{"w", whole}}), invalid_argument, "\"w\"", "i32");
  CHECK_FAILS(create({{"w", strided(weights.data(), 3, 2)}}), invalid_argument, "strided");
  CHECK_FAILS(create({{"w", weights, {}, other}}), invalid_argument, "a gradient of 5");
  CHECK_FAILS(create({{"w", weights}, {"tied", weights}}), invalid_argument, "\"tied\"", "overlap");
  check_failure(error_of(create({{"w", on_missing_gpu(weights)}})), missing_gpu_code(),
                {"\"w\"", "GPU 99"}, {__FILE__, __LINE__});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
