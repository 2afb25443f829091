// An operation fails at its deadline, and its error says which ranks it was waiting for.

#include "tests/simulation/property.hpp"

#include <optional>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Virtual time passes while the ranks take their turns, so "at the deadline" needs a tolerance.
constexpr Duration deadline_tolerance = 1ms;

/// Runs until `future` completes, which must be at `deadline`. Returns its error.
template <class T>
std::optional<Error> error_at(Simulation& simulation, Duration deadline, Future<T> future) {
  simulation.run_for(deadline - deadline_tolerance - simulation.elapsed());
  BOOST_CHECK_MESSAGE(!completed(future), "the operation ended before its deadline");
  simulation.run_for(deadline + deadline_tolerance - simulation.elapsed());
  const bool is_on_time = completed(future);
  while (!completed(future) && simulation.elapsed() < deadline + 2s) {
    simulation.run_for(deadline_tolerance);
  }
  BOOST_CHECK_MESSAGE(is_on_time, "the operation ended " << (simulation.elapsed() - deadline) / 1ms
                                                         << " ms after its deadline");
  return error_of(require_completed(future));
}

/// Calls `check(name, start)` for each kind of operation in which rank 0 of a group of two needs
/// rank 1. `start(group, data, options)` starts the operation.
void for_each_operation(const auto& check) {
  using Data = std::span<int>;
  using Options = const CallOptions&;
  check("barrier",
        [](const Group& group, Data, Options options) { return group.barrier(options); });
  check("small all_reduce", [](const Group& group, Data data, Options options) {
    return group.all_reduce(data.first(1), ReduceOp::SUM, options);
  });
  check("large all_reduce", [](const Group& group, Data data, Options options) {
    return group.all_reduce(data, ReduceOp::SUM, options);
  });
  check("broadcast", [](const Group& group, Data data, Options options) {
    return group.broadcast(data, 0, options);
  });
  check("all_to_all", [](const Group& group, Data data, Options options) {
    return group.all_to_all(data, options);
  });
  check("split",
        [](const Group& group, Data, Options options) { return group.split(0, 0, options); });
  check("subgroup",
        [](const Group& group, Data, Options options) { return group.subgroup({0, 1}, options); });
  check("shrink", [](const Group& group, Data, Options options) { return group.shrink(options); });
  check("send", [](const Group& group, Data data, Options options) {
    return group.send(data, 1, Tag{3}, options);
  });
  check("recv", [](const Group& group, Data data, Options options) {
    return group.recv(data, 1, Tag{3}, options);
  });
  check("recv_message", [](const Group& group, Data, Options options) {
    return group.recv_message(1, Tag{3}, options);
  });
  check("probe",
        [](const Group& group, Data, Options options) { return group.probe(1, Tag{3}, options); });
  check("discard", [](const Group& group, Data, Options options) {
    return group.discard(1, Tag{3}, options);
  });
  check("a stream's next", [](const Group& group, Data, Options options) {
    return group.recv_stream(1, Tag{3}, options).next();
  });
}

/// Rank 0 calls `start` and rank 1 calls `start_peer`. Rank 1 freezes when a tenth of the data has
/// moved.
void check_freeze_halfway(const char* name, const auto& start, const auto& start_peer) {
  BOOST_TEST_INFO_SCOPE(name);
  for_each_seed(4, [&](std::uint64_t seed) {
    std::vector<int> own_data(10'000);
    std::vector<int> peer_data(10'000);
    Simulation simulation(seed, 2, {.hosts = std::vector<int>(seed % 2 == 0 ? 0 : 2)});
    auto future = start(simulation.world(0), own_data, {.deadline = TimePoint(1s)});
    auto frozen = start_peer(simulation.world(1), peer_data, {});
    const auto& usage = simulation.network().usage;
    while (usage[0].bytes_sent + usage[1].bytes_sent < 4000) {
      BOOST_REQUIRE(simulation.elapsed() < 500ms);
      simulation.run_steps(1);
    }
    simulation.freeze(1);
    CHECK_EQ(CHECK_ERROR(error_at(simulation, 1s, std::move(future)), timeout, "rank 1"),
             std::vector{1});
  });
}

/// Each member's handle of the subgroup of `ranks`.
std::vector<Group> subgroup_of(Simulation& simulation, const std::vector<int>& ranks) {
  std::vector<Group> worlds;
  std::ranges::transform(ranks, std::back_inserter(worlds),
                         [&](int rank) { return simulation.world(rank); });
  return make_groups(simulation, worlds, [&](const Group& world) { return world.subgroup(ranks); });
}

BOOST_AUTO_TEST_SUITE(simulated_deadlines)

BOOST_AUTO_TEST_CASE(every_operation_fails_at_its_deadline_and_names_a_frozen_peer) {
  for_each_operation([](const char* name, const auto& start) {
    BOOST_TEST_INFO_SCOPE(name);
    for (const Duration timeout : {Duration(20ms), Duration(10s)}) {
      std::vector<int> data(1000);
      Simulation simulation(0, 2);
      simulation.freeze(1);
      const Duration deadline = simulation.elapsed() + timeout;
      const auto error =
          error_at(simulation, deadline, start(simulation.world(0), data, {.timeout = timeout}));
      CHECK_EQ(CHECK_ERROR(error, timeout, "rank 1 does not answer"), std::vector{1});
    }
  });
}

BOOST_AUTO_TEST_CASE(operations_that_need_no_particular_rank_fail_at_their_deadlines) {
  Simulation simulation(0, 3);
  simulation.freeze(1);
  const Group world = simulation.world(0);
  auto from_any = world.recv_message(any_source, {}, {.deadline = TimePoint(20ms)});
  CHECK_ERROR(error_at(simulation, 20ms, std::move(from_any)), timeout);
  CHECK_ERROR(error_at(simulation, 40ms, world.next_lost_rank({.deadline = TimePoint(40ms)})),
              timeout);
}

BOOST_AUTO_TEST_CASE(a_transfer_whose_peer_freezes_halfway_fails_at_its_deadline) {
  const auto all_reduce = [](const Group& world, std::span<int> data, const CallOptions& options) {
    return world.all_reduce(data, ReduceOp::SUM, options);
  };
  const auto send = [](const Group& world, std::span<int> data, const CallOptions& options) {
    return world.send(data, 1 - world.rank(), {}, options);
  };
  const auto recv = [](const Group& world, std::span<int> data, const CallOptions& options) {
    return world.recv(data, 1 - world.rank(), {}, options);
  };
  check_freeze_halfway("all_reduce", all_reduce, all_reduce);
  check_freeze_halfway("send", send, recv);
  check_freeze_halfway("recv", recv, send);
}

BOOST_AUTO_TEST_CASE(a_collective_that_is_queued_behind_another_fails_at_its_own_deadline) {
  Simulation simulation(0, 2);
  simulation.freeze(1);
  auto first = simulation.world(0).barrier();
  const auto error =
      error_at(simulation, 20ms, simulation.world(0).barrier({.deadline = TimePoint(20ms)}));
  CHECK_EQ(CHECK_ERROR(error, timeout, "barrier #2"), std::vector{1});
}

BOOST_AUTO_TEST_CASE(the_peers_are_asked_before_the_deadline) {
  Simulation simulation(0, 3);
  auto elsewhere = simulation.world(1).recv_message(any_source, Tag{3});
  simulation.run_until_quiet();
  simulation.freeze(2);
  const auto error =
      error_at(simulation, 50ms, simulation.world(0).barrier({.deadline = TimePoint(50ms)}));
  CHECK_EQ(CHECK_ERROR(error, timeout, "rank 1 last called recv_message", "rank 2 does not answer"),
           std::vector{1, 2});
}

BOOST_AUTO_TEST_CASE(a_peer_that_calls_just_before_the_deadline_is_in_time) {
  const int value = 7;
  Simulation simulation(0, 2);
  auto barrier = simulation.world(0).barrier({.deadline = TimePoint(1s)});
  auto received = simulation.world(0).recv_message(1, {}, {.deadline = TimePoint(1s)});
  simulation.run_for(1s - 3ms);
  auto late_barrier = simulation.world(1).barrier();
  auto late_send = simulation.world(1).send(value, 0);
  simulation.run_for(1s);
  CHECK(require_completed(barrier).result().ok() && require_completed(late_barrier).result().ok());
  CHECK_EQ(require_completed(received).get().value<int>(), value);
}

BOOST_AUTO_TEST_CASE(a_timeout_gives_the_key_and_the_missing_ranks_number_in_the_world) {
  for_each_operation([](const char* name, const auto& start) {
    BOOST_TEST_INFO_SCOPE(name);
    std::vector<int> data(1000);
    Simulation simulation(0, 6);
    const auto groups = subgroup_of(simulation, {4, 5});
    const Group view = groups.front().keyed(7);
    auto future = start(view, data, {.timeout = 1s});
    simulation.run_for(2s);
    CHECK_EQ(
        CHECK_FAILS(require_completed(future), timeout, "on key 7", "rank 1 (rank 5 of the world)"),
        std::vector{1});
  });
}

BOOST_AUTO_TEST_CASE(a_timeout_gives_the_number_in_the_world_of_each_rank_where_it_differs) {
  Simulation simulation(0, 6);
  const Group group = subgroup_of(simulation, {0, 5, 2, 4}).front();
  simulation.freeze(4);
  auto barrier = group.barrier({.timeout = 1s});
  simulation.run_for(2s);
  const auto error = error_of(require_completed(barrier));
  CHECK_EQ(
      CHECK_ERROR(error, timeout, "rank 1 (rank 5 of the world)", "rank 3 (rank 4 of the world)"),
      std::vector{1, 2, 3});
  CHECK(error && error->reason().find("(rank 2 of the world)") == std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
