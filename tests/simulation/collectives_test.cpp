#include "tests/simulation/property.hpp"

#include <deque>
#include <map>
#include <numeric>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A group or a view, as each member has it, with the collectives that it is to run.
struct Stage {
  std::map<int, Group> members;  ///< By rank in the world.
  std::deque<RandomCollective> collectives;
  std::map<int, std::size_t> issued;
};

/// The world, a key of it, the groups of a random split, and a random subgroup.
std::vector<Stage> make_stages(Simulation& simulation) {
  std::vector<int> chosen(static_cast<std::size_t>(simulation.size()));
  std::iota(chosen.begin(), chosen.end(), 0);
  std::ranges::shuffle(chosen, simulation.random());
  chosen.resize(1 + simulation.below(chosen.size()));

  std::vector<Stage> stages(5);
  std::vector<std::tuple<Stage*, int, Future<Group>>> coming;
  for (int peer = 0; peer < simulation.size(); ++peer) {
    const Group world = simulation.world(peer);
    stages[0].members.emplace(peer, world);
    stages[1].members.emplace(peer, world.keyed(1));
    const int color = simulation.below(2);
    coming.emplace_back(&stages[color == 0 ? 2 : 3], peer, world.split(color, simulation.below(4)));
    if (std::ranges::count(chosen, peer) > 0) {
      coming.emplace_back(&stages[4], peer, world.subgroup(chosen));
    }
    simulation.run_steps(simulation.below(10));
  }
  simulation.run_until_quiet();
  for (auto& [stage, peer, future] : coming) {
    stage->members.emplace(peer, settled(future).get());
  }
  std::erase_if(stages, [](const Stage& stage) { return stage.members.empty(); });
  return stages;
}

/// Runs a few collectives on each of a few groups. Ranks keep each group's order, and no other.
std::uint64_t run_random_program(std::uint64_t seed, int size) {
  Simulation simulation(seed, size, Cluster::drawn_by(seed, size));
  std::vector<Stage> stages = make_stages(simulation);
  std::vector<std::pair<Stage*, int>> calls;
  for (int index = 0; index < 10; ++index) {
    Stage& stage = stages[simulation.below(stages.size())];
    stage.collectives.push_back(
        draw_collective(simulation, static_cast<int>(stage.members.size())));
    for (const auto& member : stage.members) {
      calls.emplace_back(&stage, member.first);
    }
  }
  std::ranges::shuffle(calls, simulation.random());
  for (const auto& [stage, peer] : calls) {
    issue(simulation, stage->collectives[stage->issued[peer]++], stage->members.at(peer), peer);
    simulation.run_steps(simulation.below(30));
  }
  simulation.run_until_quiet();

  for (Stage& stage : stages) {
    for (RandomCollective& collective : stage.collectives) {
      BOOST_TEST_INFO_SCOPE(collective.describe());
      for (int rank = 0; rank < std::ssize(stage.members); ++rank) {
        const auto result = settled(collective.part(rank).future).result();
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

BOOST_AUTO_TEST_CASE(so_they_do_on_up_to_64_ranks) {
  for_each_seed(8, [](std::uint64_t seed) {
    run_random_program(seed, 64 - static_cast<int>(seed * 31 % 51));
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
