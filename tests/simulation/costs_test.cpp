#include "tests/simulation/network_cost.hpp"
#include "tests/simulation/property.hpp"
#include "tests/support/process.hpp"

#include <map>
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

BOOST_AUTO_TEST_CASE(two_ranks_keep_to_one_round_beyond_the_inline_size) {
  for (const std::vector<int>& hosts : {std::vector{0, 0}, std::vector{0, 1}}) {
    Cluster cluster{.hosts = hosts};
    cluster.settings.doubling_factor = 16;  // So a small collective has at most 128 elements.
    Simulation simulation(0, 2, cluster);
    for (const auto& [operation, count] :
         std::map<std::string_view, std::size_t>{{"all_reduce", 128},
                                                 {"reduce", 128},
                                                 {"reduce_scatter", 64},
                                                 {"all_gather", 64},
                                                 {"all_to_all", 64},
                                                 {"gather", 64},
                                                 {"broadcast", 64},
                                                 {"scan", 64},
                                                 {"scatter", 32}}) {
      BOOST_TEST_INFO_SCOPE(operation);
      CHECK_EQ(measure_network_cost(simulation, operation, count).rounds, 1U);
      CHECK(measure_network_cost(simulation, operation, count + 1).rounds > 1);
    }
  }
}

BOOST_AUTO_TEST_CASE(of_two_ranks_each_sends_only_the_others_block_of_a_reduce_scatter) {
  Simulation simulation(0, 2);
  CHECK_EQ(measure_network_cost(simulation, "reduce_scatter", 3).maximum.bytes_sent, 12U);
}

BOOST_AUTO_TEST_CASE(a_sender_skips_clear_to_send_for_as_long_as_its_receives_are_posted_in_time) {
  Cluster cluster;
  cluster.settings.backlog_bytes = 100'000;  // So that no credit frame is counted.
  Simulation simulation(0, 2, cluster);
  const Group sender = simulation.world(0);
  const Group receiver = simulation.world(1);
  int seed = 0;
  // Returns how many frames the receiver has sent.
  const auto transfer = [&](bool is_receive_late) {
    const std::uint64_t before = simulation.counters(1).frames_sent;
    const std::vector<int> data = numbers(100, ++seed);
    std::vector<int> copy(data.size());
    auto sent = sender.send(data, 1);
    if (is_receive_late) {
      simulation.run_until_quiet();
      CHECK(!sent.ready());
    }
    auto received = receiver.recv(copy, 0);
    simulation.run_until_quiet();
    CHECK(completed(sent) && completed(received));
    CHECK_EQ(copy, data);
    return simulation.counters(1).frames_sent - before;
  };
  simulation.run_until_quiet();
  CHECK_EQ(transfer(false), 2U);  // Clear-to-send, and `received`.
  CHECK_EQ(transfer(false), 1U);
  CHECK_EQ(transfer(true), 3U);  // `rewind` too.
  CHECK_EQ(transfer(true), 2U);
}

BOOST_AUTO_TEST_CASE(a_large_all_to_all_reads_any_memory_in_place_if_the_kernel_allows) {
  Simulation simulation(0, 3);
  CHECK(measure_network_cost(simulation, "all_to_all", 95).bytes_sent > 0);
  CHECK_EQ(measure_network_cost(simulation, "all_to_all", 96).bytes_sent == 0, is_cma_allowed());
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
    // A larger all-to-all would read heap buffers in place too, by `process_vm_readv`.
    const std::size_t count = operation == "all_to_all" ? 90 : 1000;
    CHECK(measure_network_cost(ranks, operation, count, /*shared=*/false).bytes_sent >= 4 * count);
    CHECK_EQ(measure_network_cost(ranks, operation, count, /*shared=*/true).bytes_sent, 0U);
  }
  auto sent = simulation.world(0).send(simulation.memory(0, 4000, true), 1);
  auto received = simulation.world(1).recv_message(0);
  simulation.run_until_quiet();
  CHECK(completed(sent) && completed(received) && simulation.network().usage[0].bytes_sent == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
