// Shows the build's features and, under a launcher, which transport joins each pair, and why.
// With --flight-records, it merges the ranks' flight records instead.

#include <antiphon/antiphon.hpp>

#include "tools/flight_records.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace {

/// Describes this rank's links to higher ranks. Consecutive peers with the same transport and
/// reason share a line.
std::string describe_links(const antiphon::Runtime& runtime) {
  const antiphon::Group world = runtime.world();
  const auto link_to = [&](int peer) {
    return fmt::format("{:<6}{}", runtime.transport_to(peer), runtime.transport_reason(peer));
  };
  std::string lines;
  for (int first = world.rank() + 1, last = first; first < world.size(); first = ++last) {
    while (last + 1 < world.size() && link_to(last + 1) == link_to(first)) {
      ++last;
    }
    const auto peers = first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
    lines += fmt::format("{:<6}{:<11}{}\n", world.rank(), peers, link_to(first));
  }
  return lines;
}

/// Sends a message over every link, since TCP connects only on first use.
void try_links(const antiphon::Group& world) {
  std::vector<int> received(static_cast<std::size_t>(world.size()));
  const int own = world.rank();
  antiphon::Batch batch;
  for (int peer = 0; int& slot : received) {
    batch.send(own, peer).recv(slot, peer);
    ++peer;
  }
  world.batch_send_recv(batch).get();
  world.barrier().get();
  if (own == 0 && world.size() > 1) {
    fmt::print("\nEvery link works.\n");
  }
}

void print_features() {
  for (const auto& [name, value] : antiphon::build_info()) {
    fmt::print("{:<12}{}\n", name, value);
  }
}

antiphon::Runtime launch_or_show_features() try {
  return antiphon::Runtime::launch();
} catch (const antiphon::Error&) {
  print_features();
  throw;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 3 && std::string_view(argv[1]) == "--flight-records") {
    using namespace antiphon::tools;  // NOLINT(google-build-using-namespace)
    fmt::print("{}", report_missing_ranks(read_latest_job(argv[2])));
    return 0;
  }
  if (argc > 1) {
    const bool asks = std::string_view(argv[1]) == "--help" || std::string_view(argv[1]) == "-h";
    std::fputs(
        "antiphon-info\n"
        "  Alone, it shows the build's features. Under a launcher, it also tries every link, and\n"
        "  shows each pair's transport, the reason for it, and whether the link is encrypted.\n"
        "antiphon-info --flight-records FOLDER\n"
        "  Merges the records that a job has saved with ANTIPHON_FLIGHT_RECORDS=FOLDER, and says\n"
        "  which rank is missing from which operation.\n",
        asks ? stdout : stderr);
    return asks ? 0 : 2;
  }
  const auto runtime = launch_or_show_features();
  const antiphon::Group world = runtime.world();
  const std::string own = describe_links(runtime);
  std::vector<std::size_t> sizes(static_cast<std::size_t>(world.size()));
  const std::size_t own_size = own.size();
  world.all_gather(sizes, own_size).get();
  std::string all(world.all_reduce(own.size()).get(), ' ');
  world.gather({all, sizes}, own, 0).get();
  if (world.rank() == 0) {
    print_features();
    if (world.size() > 1) {
      fmt::print("\n{:<6}{:<11}{:<6}{}\n{}", "rank", "peers", "link", "why", all);
    }
    std::fflush(stdout);
  }
  try_links(world);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-info: %s\n", error.what());
  return 1;
}
