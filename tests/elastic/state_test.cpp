// `sync_state`, and a `GradientReducer` in a group that grows.

#include "tests/elastic/members.hpp"

#include <algorithm>
#include <array>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr std::size_t state_count = 1'500'000;
constexpr std::uint64_t state_bytes = state_count * sizeof(int);

struct SyncedState {
  std::vector<int> changing = numbers(state_count, 1);
  std::vector<int> frozen = numbers(state_count, 2);
  std::uint64_t step = 7;

  friend bool operator==(const SyncedState&, const SyncedState&) = default;
};

/// Synchronises `states`, and returns the bytes that each rank has sent for it.
std::vector<std::uint64_t> sync_all(TestJob& job, std::vector<SyncedState>& states) {
  const auto sent = [](const Member& member) { return member.runtime.counters().bytes_sent; };
  std::vector<std::uint64_t> bytes = job.start(sent);
  const auto steps = job.run([&](const Member& member) {
    SyncedState& own = states[static_cast<std::size_t>(member.group.rank())];
    return sync_state(member.group, {own.changing, own.frozen}, own.step);
  });
  for (std::size_t rank = 0; rank < states.size(); ++rank) {
    states[rank].step = steps[rank];
    bytes[rank] = sent(job[static_cast<int>(rank)]) - bytes[rank];
  }
  return bytes;
}

/// A model of one matrix, whose gradient is the same at every step.
struct ElasticModel {
  static constexpr std::size_t side = 40;

  ElasticModel(const Group& group, const std::string& hook, float initial)
      : weights(side * side, initial),
        reducer(GradientReducer::create(group, {{"matrix", weights, {side, side}}}, {.hook = hook})
                    .get()) {}

  Future<void> step(int rank) {
    for (int index = 0; float& element : reducer.gradient<float>(0)) {
      element = 0.001F * static_cast<float>((index++ * 37 % 101) + rank);
    }
    reducer.mark_ready(0);
    co_await reducer.finish_step();
    kernels::add(weights, reducer.gradient(0), -1);
    co_await reducer.after_update();
  }

  std::vector<float> weights;
  GradientReducer reducer;
};

/// The models of a job, by rank.
struct ElasticModels {
  ElasticModels(TestJob& members, std::string hook_name)
      : job(members), hook(std::move(hook_name)) {
    regroup();
  }

  /// Makes a model for each new member, on its own world, and moves all to the job's group.
  void regroup() {
    while (std::ssize(all) < job.size()) {
      all.emplace_back(job[static_cast<int>(all.size())].runtime.world(), hook,
                       static_cast<float>(all.size()));
    }
    job.run([this](const Member& member) { return of(member).reducer.regroup(member.group); });
  }
  void step() {
    job.run([this](const Member& member) { return of(member).step(member.group.rank()); });
  }
  ElasticModel& of(const Member& member) {
    return all[static_cast<std::size_t>(member.group.rank())];
  }

  TestJob& job;
  std::string hook;
  std::deque<ElasticModel> all;
};

BOOST_AUTO_TEST_SUITE(elastic_state)

BOOST_AUTO_TEST_CASE(only_a_buffer_that_differs_is_sent_and_every_holder_sends_a_share) {
  TestJob job(4);
  std::vector<SyncedState> states(4);
  states[0].changing = numbers(state_count, 3);
  states[0].step = 2;
  const auto bytes = sync_all(job, states);
  CHECK(std::ranges::count(states, SyncedState()) == 4);
  CHECK(bytes[0] < state_bytes / 100);
  for (std::size_t rank = 1; rank < 4; ++rank) {
    CHECK(bytes[rank] >= state_bytes / 3 && bytes[rank] < state_bytes / 2);
  }
  CHECK(std::ranges::max(sync_all(job, states)) < state_bytes / 100);
}

BOOST_AUTO_TEST_CASE(one_differing_element_is_found_and_reaches_no_newcomer) {
  TestJob job(4);
  std::vector<SyncedState> states(4);
  states[1].changing[state_count / 2] ^= 1;
  states[2].frozen[state_count / 7] ^= 1;
  states[3] = {numbers(state_count, 4), numbers(state_count, 5), 0};
  sync_all(job, states);
  CHECK(std::ranges::count(states, SyncedState()) == 4);
}

BOOST_AUTO_TEST_CASE(states_that_do_not_fit_fail_on_every_rank_and_leave_the_group_usable) {
  TestJob job(3);
  std::array<std::vector<float>, 3> states{std::vector<float>(4), std::vector<float>(4),
                                           std::vector<float>(5)};
  for (auto& synced : job.start([&](const Member& member) {
         return sync_state(member.group, {states.at(static_cast<std::size_t>(member.group.rank()))},
                           0);
       })) {
    CHECK_FAILS(synced, mismatch, "sync_state", "f32[4] as buffer 0", "rank 2 has f32[5]");
  }
  for (auto& synced : job.start([&](const Member& member) {
         float* const data = states.at(static_cast<std::size_t>(member.group.rank())).data();
         return sync_state(member.group,
                           {Buffer(member.group.rank() == 1 ? nullptr : data, 2, DataType::f32)},
                           0);
       })) {
    const auto error = error_of(synced);
    CHECK(error && error->reason().find("`state`") != std::string::npos);
  }
  CHECK_EQ(job.run([](const Member& member) { return sync_state(member.group, {}, 3); }),
           std::vector<std::uint64_t>(3, 3));
}

BOOST_AUTO_TEST_CASE(a_newcomer_whose_state_does_not_fit_fails_alone) {
  TestJob job(3);
  std::array<std::vector<int>, 3> states{{{1, 2}, {0, 0}, {0, 0, 0}}};
  auto synced = job.start([&](const Member& member) {
    const int rank = member.group.rank();
    return sync_state(member.group, {states.at(static_cast<std::size_t>(rank))}, rank == 0 ? 5 : 0);
  });
  CHECK_FAILS(synced[2], mismatch, "rank 0 has i32[2] as buffer 0", "rank 2 has i32[3]");
  job.remove(2);
  CHECK(synced[0].get() == 5 && synced[1].get() == 5);
  CHECK_EQ(states[1], states[0]);
  CHECK_EQ(job.regroup().left, std::vector{2});
}

BOOST_AUTO_TEST_CASE(a_strided_state_is_copied_and_its_gaps_are_not) {
  TestJob job(3);
  std::array<std::vector<int>, 3> states{{{1, 2}, {1, 2}, {0, 8, 0, 9}}};
  job.run([&](const Member& member) {
    const int rank = member.group.rank();
    const Buffer two(states.at(static_cast<std::size_t>(rank)).data(), 2, DataType::i32);
    return sync_state(member.group, {rank == 2 ? two.with_stride(2) : two}, 0);
  });
  CHECK_EQ(states[2], std::vector{1, 8, 2, 9});
}

BOOST_AUTO_TEST_CASE(newcomers_whose_members_have_all_gone_do_not_start_from_scratch) {
  TestJob job(2);
  job.run([](const Member& member) { return member.group.barrier(); });
  job.remove(0);
  std::vector<float> weights(4);
  CHECK_FAILS(sync_state(job[0].group, {weights}, 0), peer_lost, "newest state");
  ElasticModel model(job[0].runtime.world(), "allreduce", 0);
  CHECK_FAILS(model.reducer.regroup(job[0].group.shrink().get()), peer_lost, "newest state");
  CHECK_EQ(sync_state(job[0].group, {weights}, 5).get(), 5U);  // As from a checkpoint.
}

BOOST_AUTO_TEST_CASE(the_mean_is_over_the_new_group_and_a_newcomer_gets_the_progress) {
  TestJob job(2);
  ElasticModels models(job, "allreduce");
  for (ElasticModel& model : models.all) {
    model.reducer.set_loss_scale(8);
  }
  models.step();
  job.admit();
  models.regroup();
  const ElasticModel& newcomer = models.all.back();
  CHECK(newcomer.weights == models.all.front().weights);
  CHECK(newcomer.reducer.steps() == 1 && newcomer.reducer.loss_scale() == 8);
  models.step();
  CHECK_EQ(newcomer.reducer.gradient<float>(0)[0], (0.001F + 0.002F) / 3);
}

BOOST_AUTO_TEST_CASE(the_members_go_on_without_a_newcomer_that_has_another_hook) {
  TestJob job(2);
  ElasticModels models(job, "allreduce");
  models.step();
  models.all.emplace_back(job.admit().runtime.world(), "f16", 0.0F);
  auto moved = job.start(
      [&](const Member& member) { return models.of(member).reducer.regroup(member.group); });
  CHECK_FAILS(moved[2], mismatch, "rank 2 has the hook f16");
  models.all.pop_back();
  job.remove(2);
  for (Future<void>& each : std::span(moved).first(2)) {
    const auto error = error_of(each);
    CHECK(error && error->code() != ErrorCode::mismatch);
  }
  job.regroup();
  models.regroup();
  models.step();
  CHECK_EQ(models.all.front().reducer.steps(), 2U);
}

BOOST_AUTO_TEST_CASE(every_hook_keeps_the_ranks_weights_equal_as_the_group_grows) {
  for (const char* hook : {"f16", "int8", "topk(fraction=0.1)", "powersgd", "bf16(powersgd)",
                           "postlocalsgd(period=2)"}) {
    TestJob job(1);
    ElasticModels models(job, hook);
    while (job.size() < 4) {
      job.admit();
      models.regroup();
      models.step();
      models.step();
      for (const ElasticModel& model : models.all) {
        CHECK(model.weights == models.all.front().weights && std::ranges::min(model.weights) < 0);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(error_feedback_survives_a_regroup_unless_a_step_has_failed) {
  for (const char* hook : {"f16", "int8", "topk(fraction=0.1)", "powersgd", "f16(topk)"}) {
    // The result of a second step, which delivers what the first has left.
    const auto second_result = [&](bool has_failed, bool regroups) {
      TestJob job(2);
      ElasticModels models(job, hook);
      models.step();
      for (ElasticModel& model : models.all) {
        if (has_failed) {
          model.reducer.abort();
        }
      }
      if (regroups) {
        models.regroup();
      }
      models.step();
      const std::span result = models.all.front().reducer.gradient<float>(0);
      return std::vector(result.begin(), result.end());
    };
    CHECK(second_result(false, true) != second_result(true, true));
    if (std::string_view(hook).find("topk") != std::string_view::npos) {  // It keeps nothing else.
      CHECK(second_result(false, true) == second_result(false, false));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
