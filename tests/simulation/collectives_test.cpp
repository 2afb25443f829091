#include "tests/simulation/random_collective.hpp"
#include "tests/simulation/simulation.hpp"

#include <array>
#include <deque>
#include <map>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Runs a few collectives on each of a few keys. Ranks keep each key's order, and no other.
std::uint64_t run_random_program(std::uint64_t seed, int size) {
  constexpr std::size_t keys = 3;
  Settings settings = Simulation::tiny_settings();
  settings.inline_bytes = seed % 3 == 0 ? 0 : settings.inline_bytes;
  Simulation simulation(seed, size, settings);
  std::array<std::deque<RandomCollective>, keys> program;
  std::vector<std::pair<int, std::size_t>> calls;
  for (int index = 0; index < 8; ++index) {
    const std::size_t key = simulation.below(keys);
    program[key].emplace_back(simulation);
    for (int rank = 0; rank < size; ++rank) {
      calls.emplace_back(rank, key);
    }
  }
  std::ranges::shuffle(calls, simulation.random());

  std::map<std::pair<int, std::size_t>, std::size_t> issued;
  for (const auto& [rank, key] : calls) {
    const Group world = simulation.world(rank);
    program[key][issued[{rank, key}]++].issue(key == 0 ? world : world.keyed(key));
    simulation.run_steps(simulation.below(30));
  }
  simulation.run_until_quiet();

  for (auto& collectives : program) {
    for (RandomCollective& collective : collectives) {
      for (int rank = 0; rank < size; ++rank) {
        settled(collective.part(rank).future).get();
        CHECK(collective.is_right(rank));
      }
    }
  }
  return simulation.trace();
}

BOOST_AUTO_TEST_SUITE(simulated_collectives)

BOOST_AUTO_TEST_CASE(random_programs_give_the_bits_of_the_reference) {
  for_each_seed(
      150, [](std::uint64_t seed) { run_random_program(seed, 1 + static_cast<int>(seed % 13)); });
}

BOOST_AUTO_TEST_CASE(so_they_do_on_many_ranks) {
  for_each_seed(
      2, [](std::uint64_t seed) { run_random_program(seed, 32 + static_cast<int>(seed % 8)); });
}

BOOST_AUTO_TEST_CASE(a_seed_replays_its_run) {
  CHECK_EQ(run_random_program(1, 5), run_random_program(1, 5));
  CHECK(run_random_program(1, 5) != run_random_program(2, 5));
}

BOOST_AUTO_TEST_CASE(allocated_buffers_are_read_in_place) {
  for (const bool shared : {false, true}) {
    Simulation simulation(0, 3);
    std::vector<Future<void>> futures;
    for (int rank = 0; rank < 3; ++rank) {
      const Buffer data = buffer_of(simulation.memory(rank, 4000, shared), DataType::f32);
      futures.push_back(simulation.world(rank).all_reduce(data));
      futures.push_back(simulation.world(rank).broadcast(data, 1));
    }
    futures.push_back(simulation.world(0).send(simulation.memory(0, 4000, shared), 1));
    auto received = simulation.world(1).recv_message(0);
    simulation.run_until_quiet();
    CHECK(completed(received) && std::ranges::all_of(futures, completed<void>));
    CHECK_EQ(simulation.bytes_sent(), shared ? 0U : (4 + 2 + 1) * 4000U);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
