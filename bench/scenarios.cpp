#include "scenarios.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <thread>

namespace bench {

std::span<const Scenario> scenarios() {
  static constexpr auto all = std::to_array<Scenario>({{"server_rate", server_rate},
                                                       {"match_cost", match_cost},
                                                       {"overlap", overlap},
                                                       {"latency_under_load", latency_under_load},
                                                       {"busy_core", busy_core},
                                                       {"mass_failure", mass_failure},
                                                       {"agreement", agreement},
                                                       {"bare_loop", bare_loop},
                                                       {"conversion", conversion}});
  return all;
}

int rounds_for(const MeasureOptions& measure_options) noexcept {
  return measure_options.duration.count() > 0 ? 9 : 1;
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values.at(static_cast<std::size_t>(fraction * static_cast<double>(values.size())));
}

double seconds_of(const std::function<void()>& work) {
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void require(bool is_right, const char* scenario) {
  if (!is_right) {
    throw std::runtime_error(std::string(scenario) + ": a result is wrong");
  }
}

}  // namespace bench
