#pragma once

#include "tests/simulation/simulation.hpp"

#include <cstddef>
#include <span>
#include <string_view>

namespace test {

/// The network resources that one collective used.
struct NetworkCost {
  std::size_t rounds = 0;
  NetworkUsage maximum;  ///< For each field, the maximum over the ranks.
  std::size_t bytes_sent = 0;
  std::size_t bytes_between_hosts = 0;
};

/// The operations that `measure_network_cost` accepts.
std::span<const std::string_view> measurable_operations();

/// Runs one collective on i32 data, with `count` elements in the buffer, or in each block if it
/// has blocks. Throws if it fails or hangs.
NetworkCost measure_network_cost(Simulation& simulation, std::string_view operation,
                                 std::size_t count, bool shared = false);

}  // namespace test
