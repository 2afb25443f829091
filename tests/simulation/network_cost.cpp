#include "tests/simulation/network_cost.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <stdexcept>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

namespace {

constexpr auto operation_names = std::to_array<std::string_view>(
    {"barrier", "broadcast", "all_reduce", "reduce", "scan", "reduce_scatter", "all_gather",
     "gather", "scatter", "all_to_all"});

Future<void> start_by_name(Simulation& simulation, int rank, std::string_view name,
                           std::size_t count, bool shared) {
  const Group world = simulation.world(rank);
  const auto buffer = [&](int blocks) {
    const std::size_t total = count * static_cast<std::size_t>(blocks);
    return Buffer(simulation.memory(rank, total * sizeof(int), shared).data(), total,
                  DataType::i32);
  };
  const int size = world.size();
  const int at_root = rank == 0 ? size : 0;
  const std::array<std::function<Future<void>()>, operation_names.size()> starts{
      [&] { return world.barrier(); },
      [&] { return world.broadcast(buffer(1), 0); },
      [&] { return world.all_reduce(buffer(1)); },
      [&] { return world.reduce(buffer(1), 0); },
      [&] { return world.scan(buffer(1), buffer(1)); },
      [&] { return world.reduce_scatter(buffer(size)); },
      [&] { return world.all_gather(buffer(size)); },
      [&] { return world.gather(buffer(at_root), buffer(1), 0); },
      [&] { return world.scatter(buffer(1), buffer(at_root), 0); },
      [&] { return world.all_to_all(buffer(size), buffer(size)); }};
  return starts.at(static_cast<std::size_t>(std::ranges::find(operation_names, name) -
                                            operation_names.begin()))();
}

}  // namespace

std::span<const std::string_view> measurable_operations() { return operation_names; }

NetworkCost measure_network_cost(Simulation& simulation, std::string_view operation,
                                 std::size_t count, bool shared) {
  Network& network = simulation.network();
  network.bytes_between_hosts = 0;
  network.in_lockstep = true;
  std::vector<Future<void>> futures;
  for (NetworkUsage& usage : network.usage) {
    usage = {.links = usage.links};
  }
  for (int rank = 0; rank < simulation.size(); ++rank) {
    // NOLINTNEXTLINE(performance-inefficient-vector-operation)
    futures.push_back(start_by_name(simulation, rank, operation, count, shared));
  }
  const std::size_t rounds = simulation.run_in_rounds();
  for (Future<void>& future : futures) {
    future.ready() ? future.get() : throw std::runtime_error("a collective hangs");
  }

  NetworkCost result{
      .rounds = rounds, .maximum = {}, .bytes_between_hosts = network.bytes_between_hosts};
  for (const NetworkUsage& usage : network.usage) {
    result.maximum = {std::max(result.maximum.bytes_sent, usage.bytes_sent),
                      std::max(result.maximum.links, usage.links)};
    result.bytes_sent += usage.bytes_sent;
  }
  return result;
}

}  // namespace test
