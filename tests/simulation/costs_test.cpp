#include "tests/simulation/network_cost.hpp"
#include "tests/simulation/property.hpp"

#include <numeric>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

Cluster host_each(int size) {
  Cluster cluster{{}, std::vector<int>(static_cast<std::size_t>(size))};
  std::iota(cluster.hosts.begin(), cluster.hosts.end(), 0);
  return cluster;
}

/// How many times `operation` moves a buffer, or a block, from one host to another.
double host_crossings(std::string_view operation, const std::vector<int>& hosts) {
  constexpr std::size_t count = 960;
  Simulation simulation(0, static_cast<int>(hosts.size()), {.hosts = hosts});
  return static_cast<double>(
             measure_network_cost(simulation, operation, count).bytes_between_hosts) /
         (count * sizeof(int));
}

BOOST_AUTO_TEST_SUITE(simulated_costs)

BOOST_AUTO_TEST_CASE(small_collectives_take_logarithmic_rounds_and_links) {
  Simulation simulation(0, 64, host_each(64));
  for (const std::string_view operation : measurable_operations()) {
    const NetworkCost cost = measure_network_cost(simulation, operation, 2);
    BOOST_TEST_INFO_SCOPE(operation);
    CHECK_EQ(cost.rounds, 6U);
    CHECK_EQ(cost.maximum.links, 6U);
  }
}

BOOST_AUTO_TEST_CASE(two_ranks_of_a_host_keep_to_one_round_beyond_the_inline_size) {
  Simulation simulation(0, 2, {.hosts = {0, 0}});
  // Twice the simulator's `inline_bytes`, which is its `doubling_factor`.
  for (const auto& [operation, count] : {std::pair{"all_reduce", 16U}, std::pair{"reduce", 16U},
                                         std::pair{"all_gather", 8U}, std::pair{"gather", 8U}}) {
    BOOST_TEST_INFO_SCOPE(operation);
    CHECK_EQ(measure_network_cost(simulation, operation, count).rounds, 1U);
    CHECK(measure_network_cost(simulation, operation, count + 1).rounds > 1);
  }
}

BOOST_AUTO_TEST_CASE(in_a_large_all_reduce_no_rank_sends_more_than_twice_the_buffer) {
  for (const int size : {5, 16, 27}) {
    Simulation simulation(0, size, host_each(size));
    CHECK(measure_network_cost(simulation, "all_reduce", 100'000).maximum.bytes_sent <= 800'000);
  }
}

BOOST_AUTO_TEST_CASE(a_broadcast_or_all_gather_enters_each_host_once) {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2},
                                        std::vector{0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2},
                                        std::vector{2, 0, 0, 1, 1, 1, 0, 1, 1, 1, 1, 1}}) {
    CHECK_EQ(host_crossings("broadcast", hosts), 2);
    CHECK_EQ(host_crossings("all_gather", hosts), 2 * 12);
  }
}

BOOST_AUTO_TEST_CASE(an_all_reduce_crosses_between_hosts_only_as_the_tree_demands) {
  // Once each way.
  CHECK_EQ(host_crossings("all_reduce", {0, 0, 0, 0, 1, 1, 1, 1}), 2);
  CHECK_EQ(host_crossings("all_reduce", {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}), 2 * 3);
  // Rank 3 must meet rank 2 before it meets 4 and 5.
  CHECK_EQ(host_crossings("all_reduce", {0, 0, 0, 1, 1, 1}), 2 + 1);
  // Each rank's first partner is on the other host.
  CHECK_EQ(host_crossings("all_reduce", {0, 1, 0, 1, 0, 1, 0, 1}), 4 + 1);
}

BOOST_AUTO_TEST_CASE(allocated_buffers_are_read_in_place) {
  Simulation simulation(0, 2);
  // Between two ranks, an all-reduce in place is faster through the slots.
  Simulation of_three(0, 3);
  for (const std::string_view operation : measurable_operations().subspan(1)) {
    BOOST_TEST_INFO_SCOPE(operation);
    Simulation& ranks = operation == "all_reduce" ? of_three : simulation;
    CHECK(measure_network_cost(ranks, operation, 1000, /*shared=*/false).bytes_sent >= 4000);
    CHECK_EQ(measure_network_cost(ranks, operation, 1000, /*shared=*/true).bytes_sent, 0U);
  }
  auto sent = simulation.world(0).send(simulation.memory(0, 4000, true), 1);
  auto received = simulation.world(1).recv_message(0);
  simulation.run_until_quiet();
  CHECK(completed(sent) && completed(received) && simulation.network().usage[0].bytes_sent == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
