#pragma once

#include "measure.hpp"

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

struct Metric {
  std::string name;
  double value = 0;
  std::string unit;
};

/// A measurement of more than the time of one call. It needs at least two ranks, which all run it.
/// Rank 0 gets the metrics. `run` throws if a result is wrong.
struct Scenario {
  std::string_view name;
  std::vector<Metric> (*run)(const antiphon::Group& world, const MeasureOptions& measure_options);
};

std::span<const Scenario> scenarios();

// In serving.cpp.
std::vector<Metric> server_rate(const antiphon::Group& world,
                                const MeasureOptions& measure_options);
std::vector<Metric> match_cost(const antiphon::Group& world, const MeasureOptions& measure_options);
// In background.cpp.
std::vector<Metric> overlap(const antiphon::Group& world, const MeasureOptions& measure_options);
std::vector<Metric> latency_under_load(const antiphon::Group& world,
                                       const MeasureOptions& measure_options);
std::vector<Metric> busy_core(const antiphon::Group& world, const MeasureOptions& measure_options);
// In mass_failure.cpp.
std::vector<Metric> mass_failure(const antiphon::Group& world,
                                 const MeasureOptions& measure_options);
// In agreement.cpp.
std::vector<Metric> agreement(const antiphon::Group& world, const MeasureOptions& measure_options);
// In bare_loop.cpp.
std::vector<Metric> bare_loop(const antiphon::Group& world, const MeasureOptions& measure_options);
// In conversion.cpp.
std::vector<Metric> conversion(const antiphon::Group& world, const MeasureOptions& measure_options);

/// How many times each measurement is repeated. With `--seconds 0`, it is made once.
int rounds_for(const MeasureOptions& measure_options) noexcept;
/// The value that `fraction` of `values` do not exceed.
double quantile(std::vector<double> values, double fraction);
/// Waits for Antiphon's background thread to fall asleep and for all ranks, and then returns the
/// seconds that `work` takes.
double seconds_of(const std::function<void()>& work);
void require(bool is_right, const char* scenario);

}  // namespace bench
