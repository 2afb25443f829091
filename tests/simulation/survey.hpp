#pragma once

#include "tests/simulation/simulation.hpp"

#include <cstddef>
#include <span>
#include <string_view>

namespace test {

/// What one collective took of the network.
struct Survey {
  std::size_t rounds = 0;
  Usage most;  ///< Of any rank, in each respect.
  std::size_t bytes_sent = 0;
  std::size_t bytes_between_hosts = 0;
};

/// The names that `survey` takes.
std::span<const std::string_view> surveyed_operations();

/// Runs one collective on i32 data, with `count` elements in the buffer, or in each block if it
/// has blocks. Throws if it fails or hangs.
Survey survey(Simulation& simulation, std::string_view operation, std::size_t count,
              bool shared = false);

}  // namespace test
