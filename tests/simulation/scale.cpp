// Counts the rounds, bytes and links of each collective, on the real actors of many simulated
// ranks.

#include "tests/simulation/network_cost.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <sys/resource.h>

#include <cstdio>

namespace {

void print_row(test::Simulation& simulation, std::string_view operation, std::size_t bytes) {
  const test::NetworkCost cost =
      test::measure_network_cost(simulation, operation, bytes / sizeof(int));
  const auto in_buffers = [bytes](double sent) { return sent / static_cast<double>(bytes); };
  const int hosts = simulation.network().hosts.back() + 1;
  fmt::print("{:<16}{:>9}{:>8}{:>7}{:>12}{:>10.2f}{:>12.2f}\n", operation, bytes, cost.rounds,
             cost.maximum.links, cost.maximum.bytes_sent,
             in_buffers(static_cast<double>(cost.maximum.bytes_sent)),
             in_buffers(static_cast<double>(cost.bytes_between_hosts) / hosts));
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  int ranks = 1024;
  int per_host = 8;
  std::size_t large = 1 << 20;
  CLI::App app("Counts the rounds, bytes and links of each collective, on simulated ranks.");
  app.option_defaults()->always_capture_default();
  app.add_option("--ranks", ranks)->check(CLI::Range(1, antiphon::max_ranks));
  app.add_option("--ranks-per-host", per_host)->check(CLI::PositiveNumber);
  app.add_option("--large", large, "Bytes in a large buffer")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(8, 1 << 30));
  CLI11_PARSE(app, argc, argv);

  // Each rank's poller has three descriptors.
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  test::Cluster cluster{.settings = {}};
  for (int rank = 0; rank < ranks; ++rank) {
    cluster.hosts.push_back(rank / per_host);
  }
  fmt::print("# {} ranks, {} on each host. Sizes are of the buffer, or of one block.\n", ranks,
             per_host);
  fmt::print("# Links and bytes sent are the most of any rank; what leaves a host is the mean.\n");
  fmt::print("{:<16}{:>9}{:>8}{:>7}{:>12}{:>10}{:>12}\n", "# operation", "bytes", "rounds", "links",
             "bytes sent", "x size", "per host");
  {
    test::Simulation simulation(0, ranks, cluster);
    for (const std::string_view operation : test::measurable_operations()) {
      print_row(simulation, operation, 8);
    }
  }
  for (const std::string_view operation : {"all_reduce", "reduce", "broadcast"}) {
    test::Simulation simulation(0, ranks, cluster);  // A new simulation, since links stay open.
    print_row(simulation, operation, large);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-scale: %s\n", error.what());
  return 1;
}
