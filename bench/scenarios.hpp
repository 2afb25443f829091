#pragma once

#include "measure.hpp"

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

struct Figure {
  std::string name;
  double value = 0;
  std::string unit;
};

/// What a service cares about, beyond the time of one call. Every rank runs it, on at least two,
/// and rank 0 gets the figures. It throws if a result is wrong.
struct Scenario {
  std::string_view name;
  std::vector<Figure> (*run)(const antiphon::Group& world, const Method& method);
};

std::span<const Scenario> scenarios();

// In serving.cpp.
std::vector<Figure> server_rate(const antiphon::Group& world, const Method& method);
std::vector<Figure> match_cost(const antiphon::Group& world, const Method& method);
// In background.cpp.
std::vector<Figure> overlap(const antiphon::Group& world, const Method& method);
std::vector<Figure> latency_under_load(const antiphon::Group& world, const Method& method);
std::vector<Figure> busy_core(const antiphon::Group& world, const Method& method);
// In mass_failure.cpp.
std::vector<Figure> mass_failure(const antiphon::Group& world, const Method& method);
// In conversion.cpp.
std::vector<Figure> conversion(const antiphon::Group& world, const Method& method);

/// How often each contender has its turn: once, if no time was asked for.
int rounds_for(const Method& method) noexcept;
/// The value that the share `fraction` of `values` does not exceed.
double quantile(std::vector<double> values, double fraction);
/// Lines all ranks up, with Antiphon's background thread asleep, and returns the seconds of `work`.
double seconds_of(const std::function<void()>& work);
void require(bool is_right, const char* scenario);

}  // namespace bench
