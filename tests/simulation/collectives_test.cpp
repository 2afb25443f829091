#include "tests/simulation/property.hpp"

#include <deque>
#include <map>
#include <numeric>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Each member's handle of one group or keyed view, and the collectives to run on it.
struct GroupUnderTest {
  std::map<int, Group> members;  ///< By rank in the world.
  std::deque<RandomCollective> collectives;
  std::map<int, std::size_t> issued;
};

/// The world, a key of it, the groups of a random split, and a random subgroup.
std::vector<GroupUnderTest> make_groups_under_test(Simulation& simulation) {
  std::vector<int> chosen(static_cast<std::size_t>(simulation.size()));
  std::iota(chosen.begin(), chosen.end(), 0);
  std::ranges::shuffle(chosen, simulation.random());
  chosen.resize(1 + simulation.below(chosen.size()));

  std::vector<GroupUnderTest> groups(5);
  std::vector<std::tuple<GroupUnderTest*, int, Future<Group>>> pending;
  for (int peer = 0; peer < simulation.size(); ++peer) {
    const Group world = simulation.world(peer);
    groups[0].members.emplace(peer, world);
    groups[1].members.emplace(peer, world.keyed(1));
    const int color = simulation.below(2);
    pending.emplace_back(&groups[color == 0 ? 2 : 3], peer,
                         world.split(color, simulation.below(4)));
    if (std::ranges::count(chosen, peer) > 0) {
      pending.emplace_back(&groups[4], peer, world.subgroup(chosen));
    }
    simulation.run_steps(simulation.below(10));
  }
  simulation.run_until_quiet();
  for (auto& [group_under_test, peer, future] : pending) {
    group_under_test->members.emplace(peer, require_completed(future).get());
  }
  std::erase_if(groups, [](const GroupUnderTest& group_under_test) {
    return group_under_test.members.empty();
  });
  return groups;
}

/// Runs a few collectives on each of a few groups. The ranks agree only on the order within each
/// group. Returns the network's trace.
std::uint64_t run_random_program(std::uint64_t seed, int size) {
  Simulation simulation(seed, size, Cluster::from_seed(seed, size));
  std::vector<GroupUnderTest> groups = make_groups_under_test(simulation);
  std::vector<std::pair<GroupUnderTest*, int>> calls;
  for (int index = 0; index < 10; ++index) {
    GroupUnderTest& group_under_test = groups[simulation.below(groups.size())];
    group_under_test.collectives.push_back(
        draw_collective(simulation, static_cast<int>(group_under_test.members.size())));
    for (const auto& member : group_under_test.members) {
      calls.emplace_back(&group_under_test, member.first);
    }
  }
  std::ranges::shuffle(calls, simulation.random());
  for (const auto& [group_under_test, peer] : calls) {
    issue(simulation, group_under_test->collectives[group_under_test->issued[peer]++],
          group_under_test->members.at(peer), peer);
    simulation.run_steps(simulation.below(30));
  }
  simulation.run_until_quiet();

  for (GroupUnderTest& group_under_test : groups) {
    for (RandomCollective& collective : group_under_test.collectives) {
      BOOST_TEST_INFO_SCOPE(collective.describe());
      for (int rank = 0; rank < std::ssize(group_under_test.members); ++rank) {
        const auto result = require_completed(collective.part(rank).future).result();
        report(result && collective.is_right(rank), {__FILE__, __LINE__},
               result ? "the result is wrong" : result.error().what());
      }
    }
  }
  return simulation.network().trace;
}

BOOST_AUTO_TEST_SUITE(simulated_collectives)

BOOST_AUTO_TEST_CASE(random_programs_give_the_bits_of_the_reference) {
  for_each_seed(
      260, [](std::uint64_t seed) { run_random_program(seed, 1 + static_cast<int>(seed % 13)); });
}

BOOST_AUTO_TEST_CASE(random_programs_match_the_reference_on_up_to_64_ranks) {
  for_each_seed(8, [](std::uint64_t seed) {
    run_random_program(seed, 64 - static_cast<int>(seed * 31 % 51));
  });
}

BOOST_AUTO_TEST_CASE(a_collective_does_not_take_another_keys_frame_from_the_link) {
  for_each_seed(20, [](std::uint64_t seed) {
    Simulation simulation(seed, 2);
    std::vector values{1, 20, 300, 4000};
    std::vector<Future<void>> futures;
    const auto all_reduce = [&](int rank, std::uint64_t key) {
      futures.push_back(simulation.world(rank).keyed(key).all_reduce(values[futures.size()]));
    };
    futures.push_back(simulation.world(0).barrier());
    futures.push_back(simulation.world(1).barrier());
    simulation.run_until_quiet();
    futures.clear();

    simulation.freeze(1);
    all_reduce(0, 1);
    all_reduce(0, 2);
    simulation.run_for(std::chrono::milliseconds(10));
    simulation.thaw(1);
    all_reduce(1, 2);  // The frame of key 1 is at the front of the link, with the same signature.
    all_reduce(1, 1);
    simulation.run_until_quiet();

    for (Future<void>& future : futures) {
      require_completed(future).get();
    }
    CHECK_EQ(values, (std::vector{4001, 320, 320, 4001}));
  });
}

BOOST_AUTO_TEST_CASE(a_seed_replays_its_run) {
  for (const std::uint64_t seed : {1U, 2U, 3U}) {
    CHECK_EQ(run_random_program(seed, 5), run_random_program(seed, 5));
  }
  CHECK(run_random_program(1, 5) != run_random_program(2, 5));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
