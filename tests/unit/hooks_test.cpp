#include "tests/support/hook_formulas.hpp"

#include <cmath>
#include <fstream>
#include <iterator>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

using Saved = std::vector<std::byte>;

struct History {
  void serialize(Archive& archive) { archive(mean, calls); }

  DeviceArray mean;
  std::vector<std::string> calls;
};

/// A running mean, which is exact only if its state is.
class Smoothing final : public CppCommHook<History> {
 public:
  Future<void> run(GradBucket bucket) const override {
    History& history = state(bucket);
    history.calls.push_back(std::to_string(bucket.step()));
    co_await bucket.group().all_reduce(bucket.buffer());
    const Buffer mean = history.mean.like(bucket.buffer());
    kernels::add(mean, bucket.buffer());
    kernels::cast(bucket.buffer(), mean, 1.0 / static_cast<double>(history.calls.size()));
  }
};

Floats train(Model& model, int rank, int first_step, int end_step) {
  Floats result;
  for (int step = first_step; step < end_step; ++step) {
    result = model.step(noise(model.count(), (10 * step) + rank));
    std::ranges::transform(model.weights[0], result, model.weights[0].begin(), std::minus());
    model.reducer.after_update().get();
  }
  return result;
}

Saved fixture(const std::string& name) {
  std::ifstream stream(ANTIPHON_TEST_DATA "/" + name, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

/// Each hook that has a fixture, with the name of its file.
std::vector<std::pair<std::string, Hook>> hooks_with_fixtures() {
  return {{"f16-powersgd", "f16(powersgd(rank=1))"},
          {"bf16", "bf16"},
          {"int8", "int8"},
          {"topk", "topk(fraction=0.25)"},
          {"postlocalsgd", "postlocalsgd"},
          {"custom", Smoothing()}};
}

Floats times(Floats values, double factor) {
  kernels::scale(values, factor);
  return values;
}

template <class... Values>
Saved saved(Values... values) {
  Archive archive;
  archive(values...);
  return archive.finish();
}

template <class T>
T loaded(const Saved& bytes) {
  T value{};
  Archive archive(bytes);
  archive(value);
  archive.finish();
  return value;
}

struct Older {
  void serialize(Archive& archive) { archive(count); }
  int count = 0;
};

struct Newer {
  static constexpr std::uint32_t version = 2;
  void serialize(Archive& archive) {
    archive(nested);
    if (archive.version() >= 2) {
      archive(rate);
    }
  }
  int nested = 0;
  double rate = 0.5;
};

BOOST_AUTO_TEST_SUITE(hook_states)

BOOST_AUTO_TEST_CASE(let_a_run_resume_bit_for_bit) {
  const std::vector<Hook> all{"f16",
                              "bf16",
                              "int8",
                              "topk",
                              "powersgd(start=1)",
                              "f16(powersgd)",
                              "bf16(topk)",
                              "postlocalsgd(start=1,period=3)",
                              Smoothing(),
                              hooks::f16(Smoothing())};
  run_local(3, [&](const Group& world) {
    for (const Hook& hook : all) {
      const Shapes shapes{{5}, {20, 30}, {24, 24}};
      const ReducerOptions options{.hook = hook, .first_bucket_bytes = 0};
      Model original(world, shapes, options);
      original.reducer.set_loss_scale(8);
      train(original, world.rank(), 0, 3);
      original.reducer.set_loss_scale(2);
      Model resumed(world, shapes, options);
      resumed.reducer.load_state(original.reducer.save_state());
      if (!hook->name().starts_with("postlocalsgd")) {  // That hook's state has the local weights.
        std::ranges::copy(original.weights[0], resumed.weights[0].begin());
      }
      CHECK_EQ(resumed.reducer.loss_scale(), 2);
      const Floats expected = train(original, world.rank(), 3, 6);
      report(train(resumed, world.rank(), 3, 6) == expected &&
                 resumed.weights == original.weights &&
                 resumed.reducer.save_state() == original.reducer.save_state(),
             {__FILE__, __LINE__}, hook->name());
    }
  });
}

// Each file is the state after the first two steps of this test. Version 1 has no loss scale.
BOOST_AUTO_TEST_CASE(of_every_version_still_open) {
  run_local(1, [](const Group& world) {
    for (const std::string version : {"1", "2"}) {
      for (const auto& [file, hook] : hooks_with_fixtures()) {
        Model fresh(world, {{3}, {4, 5}}, {.hook = hook});
        fresh.reducer.set_loss_scale(1024);
        train(fresh, 0, 0, 2);
        Model resumed(world, {{3}, {4, 5}}, {.hook = hook});
        resumed.reducer.set_loss_scale(version == "1" ? 1024 : 3);
        resumed.reducer.load_state(fixture("reducer-state-" + version + ("/" + file)));
        CHECK(resumed.reducer.steps() == 2 && resumed.reducer.loss_scale() == 1024);
        CHECK(version == "1" || file != "postlocalsgd" || resumed.weights == fresh.weights);
        resumed.reducer.load_state(resumed.reducer.save_state());
        report(distance(train(resumed, 0, 2, 3), train(fresh, 0, 2, 3)) < 1e-6,
               {__FILE__, __LINE__}, file);
      }
    }
  });
}

// Powers of two change no bits, and these gradients are far from the limits of f16.
BOOST_AUTO_TEST_CASE(follow_the_loss_scale) {
  run_local(2, [](const Group& world) {
    for (const char* hook : {"f16", "bf16", "int8", "topk(fraction=0.1)", "powersgd", "bf16(int8)",
                             "f16(topk(fraction=0.1))", "bf16(powersgd)"}) {
      Model steady(world, {{20, 30}, {5}}, {.hook = hook});
      Model scaled(world, {{20, 30}, {5}}, {.hook = hook});
      for (int step = 0; const double scale : {1.0, 0.5, 0.5, 8.0, 2.0}) {
        const Floats gradient = times(noise(steady.count(), (10 * step++) + world.rank()), 64);
        scaled.reducer.set_loss_scale(scale);
        const Floats expected = times(steady.step(gradient), scale);
        report(scaled.step(times(gradient, scale)) == expected, {__FILE__, __LINE__}, hook);
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(deliver_a_residual_that_is_too_large_for_f16_without_an_overflow) {
  run_local(2, [](const Group& world) {
    constexpr int steps = 300;
    for (const char* hook : {"f16(topk)", "f16(powersgd)", "f16(bf16(topk))"}) {
      Model model(world, {{100, 100}}, {.hook = hook});
      Floats delivered(model.count());
      bool has_overflowed = false;
      // Top-k needs 100 more steps to send its whole residual.
      for (int step = 0; step < steps + 110; ++step) {
        model.backward(Floats(model.count(), step < steps ? 1000 : 0));
        has_overflowed = model.reducer.finish_step().get().overflowed || has_overflowed;
        kernels::add(delivered, model.reducer.gradient(0));
      }
      report(!has_overflowed && distance(delivered, Floats(model.count(), steps * 1000)) < 5e-3,
             {__FILE__, __LINE__}, hook);
    }
  });
}

BOOST_AUTO_TEST_CASE(do_not_overflow_a_bucket_of_f16) {
  run_local(3, [](const Group& world) {
    for (const char* hook : {"f16", "bf16", "int8", "topk(fraction=0.25)", "powersgd"}) {
      std::vector<Float16> weights(256);
      auto reducer =
          GradientReducer::create(world, {{"w", weights, {16, 16}}}, {.hook = hook}).get();
      double delivered = 0;
      for (int step = 0; step < 20; ++step) {
        std::ranges::fill(reducer.gradient<Float16>(0), Float16(step < 10 ? 65504.0F : 0.0F));
        reducer.mark_ready(0);
        report(!reducer.finish_step().get().overflowed, {__FILE__, __LINE__}, hook);
        delivered += reducer.gradient<Float16>(0).back();
      }
      report(std::abs((delivered / 655040) - 1) < 0.01, {__FILE__, __LINE__}, hook);
    }
  });
}

BOOST_AUTO_TEST_CASE(let_f16_carry_large_values_in_16_bits) {
  run_local(2, [](const Group& world, Runtime& runtime) {
    const auto bytes_of_the_second_step = [&](float value) {
      Model model(world, {{500, 500}}, {.hook = "f16(powersgd(rank=1))"});
      const Floats gradient(model.count(), value);
      model.step(gradient);
      const std::uint64_t before = runtime.counters().bytes_sent;
      CHECK(distance(model.step(gradient), gradient) < 0.01);
      return runtime.counters().bytes_sent - before;
    };
    const std::uint64_t usual = bytes_of_the_second_step(1);
    CHECK(bytes_of_the_second_step(1000) < usual + 1000);  // A factor in f32 has 2,000 bytes.
  });
}

BOOST_AUTO_TEST_CASE(that_are_damaged_or_mismatched_are_rejected_and_change_nothing) {
  run_local(2, [](const Group& world) {
    Model model(world, {{4}}, {.hook = "bf16"});
    const Saved early = model.reducer.save_state();
    model.step(noise(4, 0));
    const Saved state = model.reducer.save_state();
    const auto loading = [&](Saved bytes) {
      return [&model, bytes = std::move(bytes)] { model.reducer.load_state(bytes); };
    };
    for (std::size_t place = 0; place < state.size(); ++place) {
      Saved damaged = state;
      damaged[place] ^= std::byte{4};
      CHECK_FAILS(loading(damaged), invalid_argument,
                  place < 4   ? "not a reducer's"
                  : place < 8 ? "format version"
                              : "damaged");
      damaged = state;
      damaged.resize(place);
      CHECK_FAILS(loading(damaged), invalid_argument, place < 8 ? "not a reducer's" : "truncated");
    }
    CHECK_FAILS(loading(Model(world, {{4}}, {.hook = "f16"}).reducer.save_state()),
                invalid_argument, "has the hook f16, but this reducer has the hook bf16");
    CHECK_FAILS(loading(Model(world, {{5}}, {.hook = "bf16"}).reducer.save_state()),
                invalid_argument, "f32[5]", "f32[4]");
    const Saved of_rank_0 = world.broadcast(Saved(state), 0).get();
    if (world.rank() == 1) {
      CHECK_FAILS(loading(of_rank_0), invalid_argument, "rank 0 of 2", "rank 1 of 2");
    }
    CHECK(model.reducer.save_state() == state);

    model.reducer.load_state(world.rank() == 0 ? early : state);
    model.backward(noise(4, 0));
    const auto outcome = model.reducer.finish_step().result();
    CHECK(!outcome.ok() &&
          outcome.error().reason().find("states of the same step") != std::string::npos);
    world.barrier().get();
  });
}

BOOST_AUTO_TEST_CASE(of_a_program_carry_its_own_version) {
  const auto migrated = loaded<std::vector<Newer>>(saved(std::vector<Older>{{7}, {8}}));
  CHECK(migrated.size() == 2 && migrated[1].nested == 8 && migrated[1].rate == 0.5);
  CHECK_EQ(loaded<Newer>(saved(Newer{1, 2})).rate, 2);
  CHECK_FAILS([] { return loaded<Older>(saved(Newer())); }, invalid_argument, "version 2",
              "up to 1");
  CHECK_FAILS([] { return loaded<double>(saved(1.0F)); }, invalid_argument, "4 bytes", "as 8");
  CHECK_FAILS([] { return loaded<int>(saved(1, 2)); }, invalid_argument, "left over");
  CHECK_FAILS([] { return loaded<Floats>(Saved(8, std::byte{0x7F})); }, invalid_argument,
              "too soon");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(hook_names)

BOOST_AUTO_TEST_CASE(parse_in_any_spelling_and_round_trip) {
  for (const auto& [text, name] :
       {std::pair{" All_Reduce", "allreduce"},
        {"FP16()", "f16"},
        {"noop", "noop"},
        {"top_k", "topk(fraction=0.01)"},
        {"bf16(PowerSGD(seed = 3, rank=4))", "bf16(powersgd(rank=4, start=0, seed=3))"},
        {"post_local_sgd(subgroup=2)", "postlocalsgd(start=0, period=4, subgroup=2)"}}) {
    CHECK_EQ(Hook(text)->name(), name);
    CHECK_EQ(Hook(name)->name(), name);
  }
}

BOOST_AUTO_TEST_CASE(that_are_invalid_give_an_error_that_says_what_is_expected) {
  for (const auto& [text, words] : {std::pair{"", "expected allreduce, noop"},
                                    {"f16(zip)", "\"f16(zip)\" is not a hook"},
                                    {"topk(", "bracket"},
                                    {"powersgd(rang=2)", "it has rank, start, seed"},
                                    {"int8(block=4)", "no option \"block\""},
                                    {"powersgd(4)", "option=value"},
                                    {"powersgd(rank=-1)", "expected a count"},
                                    {"powersgd(rank=1,rank=2)", "twice"},
                                    {"powersgd(rank=0)", "at least 1"},
                                    {"topk(fraction=nan)", "at most 1"},
                                    {"topk(fraction=0)", "more than 0"},
                                    {"postlocalsgd(period=0)", "`period` is 0"}}) {
    CHECK_FAILS([given = text] { return Hook(given); }, invalid_argument, words);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
