#include "tests/conformance/conformance.hpp"
#include "tests/support/hook_formulas.hpp"

#include <cmath>
#include <limits>

namespace test {
namespace {

std::vector<Floats> gradients_at(int step, int ranks, std::size_t count) {
  std::vector<Floats> all(static_cast<std::size_t>(ranks));
  std::ranges::generate(all,
                        [&, rank = 0]() mutable { return noise(count, (100 * step) + rank++); });
  return all;
}

const Floats& of(int rank, const std::vector<Floats>& all) {
  return all.at(static_cast<std::size_t>(rank));
}

/// Runs steps that add 1 to weight number `place` of the model's only parameter.
void train_locally(Model& model, int place, int steps) {
  Floats gradient(model.count());
  gradient.at(static_cast<std::size_t>(place)) = 1;
  for (int step = 0; step < steps; ++step) {
    const Floats result = model.step(gradient);
    kernels::add(model.weights[0], result);
    model.reducer.after_update().get();
  }
}

BOOST_AUTO_TEST_SUITE(built_in_hooks)

ON_EVERY_RANK(give_the_bits_of_their_formulas) {
  const std::vector<std::pair<const char*, Formula>> formulas{
      {"allreduce", mean_of},
      {"noop", [this](const std::vector<Floats>& all) { return of(rank, all); }},
      {"f16", halves_formula(to_f16)},
      {"bf16", halves_formula(to_bf16)},
      {"int8", int8_formula()},
      {"topk(fraction=0.07)", top_k_formula(210)},
      {"f16(allreduce)", wrapped_formula(to_f16, mean_of)},
      {"bf16(int8)", wrapped_formula(to_bf16, int8_formula())},
      {"powersgd(start=3)", mean_of}};
  for (const auto& [name, formula] : formulas) {
    Model model(world, {{47, 63}, {0}, {39}}, {.hook = name});
    for (int step = 0; step < 3; ++step) {
      const auto all = gradients_at(step, size, 3000);
      report(model.step(of(rank, all)) == formula(all), {__FILE__, __LINE__}, name);
    }
  }
}

ON_EVERY_RANK(powersgd_projects_the_mean_and_its_error_from_a_warm_start) {
  for (const auto& [name, tolerance] :
       {std::pair{"powersgd(rank=3)", 1e-4}, {"f16(powersgd(rank=3))", 2e-2}}) {
    // The bucket begins with the last parameter, which would not shrink twofold.
    constexpr std::ptrdiff_t whole = 42;
    Model model(world, {{30, 5, 8}, {6, 7}}, {.hook = name});
    Floats owed(1200);
    Floats before;
    for (int step = 0; step < 4; ++step) {
      const auto all = gradients_at(step, size, model.count());
      const Floats mean = mean_of(all);
      const Floats result = model.step(of(rank, all));
      CHECK(world.broadcast(Floats(result), 0).get() == result);
      CHECK(distance({result.begin(), result.begin() + whole},
                     {mean.begin(), mean.begin() + whole}) < tolerance / 10);

      const Floats matrix(result.begin() + whole, result.end());
      std::ranges::transform(owed, std::span(mean).subspan(whole), owed.begin(), std::plus());
      if (step == 0) {
        // For any starting factors, the residual is orthogonal to the result, and smaller.
        const double left = distance(matrix, owed);
        const double taken = distance(Floats(1200), matrix) / distance(owed, matrix);
        CHECK(left < 0.96 && std::abs((left * left * (1 + (taken * taken))) - 1) < tolerance);
      } else {
        CHECK(distance(matrix, power_step(owed, before, 30, 3)) < tolerance);
      }
      std::ranges::transform(owed, matrix, owed.begin(), std::minus());
      before = matrix;
    }
  }
}

ON_EVERY_RANK(post_local_sgd_averages_gradients_at_first_and_then_weights) {
  for (const int subgroup : {1, 2}) {
    Model model(world, {{small}},
                {.hook = hooks::post_local_sgd({.start = 2, .period = 3, .subgroup = subgroup})});
    std::vector<Floats> weights(static_cast<std::size_t>(size), model.weights[0]);
    for (int step = 0; step < 8; ++step) {
      const auto all = gradients_at(step, size, small);
      for (int each = 0; Floats & own : weights) {
        const int width = step < 2 ? size : subgroup;
        const int first = each++ / width * width;
        const Floats gradient =
            mean_of({all.begin() + first, all.begin() + std::min(first + width, size)});
        std::ranges::transform(own, gradient, own.begin(), std::minus());
      }
      if (step == 4 || step == 7) {
        weights.assign(weights.size(), mean_of(weights));
      }
      std::ranges::transform(model.weights[0], model.step(of(rank, all)), model.weights[0].begin(),
                             std::minus());
      model.reducer.after_update().get();
      CHECK_EQ(model.weights[0], of(rank, weights));
    }
  }

  Model model(world, {{1}}, {.hook = "postlocalsgd(period=1)"});
  if (rank == last) {
    model.step({1});
    model.weights[0] = {5};
    model.reducer.after_update().get();
    CHECK_EQ(model.weights[0][0], 5.0F);  // Ranks that have joined do not count.
  }
  model.reducer.join().get();
  model.step({1});
  model.backward({1});
  const auto forgotten = model.reducer.finish_step().result();
  CHECK(!forgotten.ok() && forgotten.error().reason().find("after_update") != std::string::npos);
  synchronize();
}

ON_EVERY_RANK(post_local_sgd_keeps_every_ranks_local_steps_at_a_join_or_regroup) {
  const auto count = static_cast<std::size_t>(size);
  const auto ranks = static_cast<float>(size);
  for (const char* hook : {"postlocalsgd", "bf16(postlocalsgd)"}) {
    for (const bool regroups : {false, true}) {
      Model model(world, {{count}}, {.hook = hook});
      kernels::zero(model.weights[0]);
      train_locally(model, rank, 3);
      (regroups ? model.reducer.regroup(world) : model.reducer.join()).get();
      CHECK_EQ(model.weights[0], Floats(count, 3 / ranks));
    }
  }

  // The ranks that run out of data count once, whether in a periodic average or at the end.
  for (const int steps : {3, 4}) {
    Model model(world, {{count}}, {.hook = "postlocalsgd"});
    kernels::zero(model.weights[0]);
    train_locally(model, rank, rank == last ? steps : 1);
    model.reducer.join().get();
    Floats expected(count, 1 / ranks);
    expected.back() = static_cast<float>(steps) / ranks;
    CHECK_EQ(model.weights[0], expected);
  }

  // A neighbour that keeps training has applied the gradients of a rank that stops.
  Model model(world, {{count}}, {.hook = hooks::post_local_sgd({.subgroup = size})});
  kernels::zero(model.weights[0]);
  train_locally(model, rank, rank == last ? 3 : 1);
  Floats expected(count, 1 / ranks);
  expected.back() = 3 / ranks;
  model.reducer.join().get();
  CHECK(distance(model.weights[0], expected) < 1e-6);
}

ON_EVERY_RANK(a_regroup_lets_the_other_ranks_finish_after_update) {
  Model model(world, {{1}}, {.hook = "postlocalsgd(period=1)"});
  kernels::zero(model.weights[0]);
  constexpr int rounds = 10;
  for (int round = 0; round < rounds; ++round) {
    train_locally(model, 0, 1);
    model.reducer.regroup(world).get();
  }
  CHECK(distance(model.weights[0], Floats{rounds}) < 1e-4);
}

ON_EVERY_RANK(post_local_sgd_leaves_out_a_joined_ranks_infinite_weights, .ranks = 2) {
  for (const int early_steps : {0, 1}) {
    for (const int steps : {3, 4}) {
      Model model(world, {{1}}, {.hook = "postlocalsgd"});
      train_locally(model, 0, rank == 0 ? early_steps : steps);
      model.weights[0][0] =
          rank == 0 ? std::numeric_limits<float>::infinity() : model.weights[0][0];
      model.reducer.join().get();
      CHECK(std::abs(model.weights[0][0] - static_cast<float>(1 + steps)) < 1e-5);
    }
  }
}

ON_EVERY_RANK(post_local_sgd_needs_no_after_update_before_a_join, .ranks = 2) {
  Model model(world, {{1}}, {.hook = "postlocalsgd(period=1)"});
  if (rank == last) {
    model.step({1});
    model.weights[0] = {5};
  }
  model.reducer.join().get();
  CHECK_EQ(model.weights[0][0], 5.0F);
}

ON_EVERY_RANK(post_local_sgd_shares_an_overflow_and_keeps_the_weights_if_it_fails, .ranks = 2) {
  Model model(world, {{large}}, {.hook = "postlocalsgd(period=1)"});
  model.backward(Floats(large, rank == last ? std::nanf("") : 0));
  CHECK(model.reducer.finish_step().get().overflowed);
  synchronize();
  auto averaged = model.reducer.after_update();
  if (rank == last) {
    while (runtime.counters().bytes_received < 2 * large && !averaged.ready()) {
    }
    averaged.cancel();
  }
  static_cast<void>(averaged.result());
  CHECK(model.weights[0] == Floats(large, 1));
  synchronize();
}

ON_EVERY_RANK(report_a_parameter_as_used_while_they_deliver_its_residual) {
  Model model(world, {{4}, {4}}, {.hook = "topk(fraction=0.25)", .allow_unused = true});
  std::ranges::fill(model.reducer.gradient<float>(0), static_cast<float>(size));
  model.reducer.mark_ready(0);
  for (const bool is_owed : {true, true, false}) {
    const StepSummary summary = model.reducer.finish_step().get();
    CHECK(summary.used == std::vector{is_owed, false} && !summary.overflowed);
  }
}

ON_EVERY_RANK(f16_does_not_overflow_where_the_mean_fits) {
  Model model(world, {{2}}, {.hook = "f16"});
  const Floats result = model.step({40000, rank == 0 ? 60000.0F * static_cast<float>(size) : 0});
  CHECK(size == 3 || result[0] == 40000);  // f16 cannot represent a third of 40000.
  CHECK(std::abs(result[0] - 40000) <= 32 && result[1] == 60000);
}

ON_EVERY_RANK(do_not_overflow_on_the_largest_gradient_of_their_type) {
  constexpr float lowest = std::numeric_limits<float>::lowest();
  for (const auto& [name, value] : {std::pair{"f16", 65504.0F},
                                    {"f16(allreduce)", 65504.0F},
                                    {"f16(int8)", 65504.0F},
                                    {"f16(bf16)", 65504.0F},
                                    {"f16(powersgd)", 65504.0F},
                                    {"bf16", -0x1.fep127F},
                                    {"bf16(powersgd)", -0x1.fep127F},
                                    {"int8", lowest},
                                    {"topk(fraction=1)", lowest},
                                    {"powersgd", lowest}}) {
    Model model(world, {{16, 16}, {3}}, {.hook = name});
    const Floats gradient(model.count(), value);
    for (int step = 0; step < 3; ++step) {
      report(distance(model.step(gradient), gradient) < 0.02, {__FILE__, __LINE__}, name);
    }
  }
}

ON_EVERY_RANK(give_a_joined_rank_the_loss_scale_and_refuse_ranks_that_differ, .ranks = 2) {
  const auto hook = [](const GradBucket& bucket) {
    span_of<float>(bucket.buffer())[0] = static_cast<float>(bucket.loss_scale());
    return bucket.group().all_reduce(bucket.buffer(), ReduceOp::MIN);
  };
  Model model(world, {{1}}, {.hook = hook});
  GradientReducer& reducer = model.reducer;
  CHECK_EQ(model.step({0})[0], 1.0F);
  if (rank != 0) {
    reducer.set_loss_scale(1000.1);
    CHECK_EQ(model.step({0})[0], 1000.1F);
  }
  reducer.join().get();
  CHECK_EQ(reducer.loss_scale(), 1000.1);

  for (const double scale : {0.0, -1.0, std::nan(""), HUGE_VAL}) {
    CHECK_FAILS([&] { reducer.set_loss_scale(scale); }, invalid_argument, "above 0");
  }
  reducer.set_loss_scale(rank == last ? 2 : 4);
  model.backward({0});
  CHECK_FAILS([&] { reducer.set_loss_scale(8); }, invalid_argument, "has begun");
  const auto outcome = reducer.finish_step().result();
  CHECK(!outcome.ok() && outcome.error().reason().find("loss scale") != std::string::npos);
  synchronize();
}

ON_EVERY_RANK(accept_zero_and_empty_gradients_and_recover_from_an_overflow) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const char* name : {"allreduce", "f16", "bf16", "int8", "topk(fraction=0.2)", "powersgd",
                           "f16(powersgd)", "bf16(topk(fraction=0.2))"}) {
    const auto check = [&](bool passed, int line) { report(passed, {__FILE__, line}, name); };
    Model model(world, {{20, 20}, {20, 20}, {0, 3}},
                {.hook = name, .first_bucket_bytes = 0, .bucket_bytes = 0});
    const Floats zeros(800);
    check(model.step(zeros) == zeros, __LINE__);
    for (const float poison : {-infinity, std::nanf("")}) {
      Floats gradient = noise(800, rank);  // The other bucket must also discard this step.
      gradient[77] = rank == last ? poison : 0;
      model.backward(gradient);
      check(model.reducer.finish_step().get().overflowed && !std::isfinite(model.gradients()[77]),
            __LINE__);
      check(model.step(zeros) == zeros, __LINE__);
    }
    // The gradient is sparse and of low rank, so that every hook can represent it.
    Floats plain(800);
    std::fill_n(plain.begin() + 60, 20, 0.5F);
    check(distance(model.step(plain), plain) < 0.01, __LINE__);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
