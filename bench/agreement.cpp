// The time of `agree` without a failure, compared with that of a small all-reduce.

#include "scenarios.hpp"

namespace bench {

std::vector<Metric> agreement(const antiphon::Group& world, const MeasureOptions& measure_options) {
  const int calls = rounds_for(measure_options) > 1 ? 20'000 : 10;
  const auto microseconds_of = [&](auto call) {
    const auto repeat = [&] {
      for (int index = 0; index < calls; ++index) {
        call();
      }
    };
    return 1e6 * seconds_of(repeat) / calls;
  };
  std::vector<double> times;
  std::vector<double> ratios;
  for (int round = 0; round < rounds_for(measure_options); ++round) {
    times.push_back(microseconds_of([&] { require(world.agree(true).get().ok, "agreement"); }));
    ratios.push_back(times.back() / microseconds_of([&] {
                       std::int64_t count = 1;
                       world.all_reduce(count).get();
                       require(count == world.size(), "agreement");
                     }));
  }
  return {{"agree", quantile(times, 0.5), "us"},
          {"agree", quantile(ratios, 0.5), "x an 8 B all-reduce"}};
}

}  // namespace bench
