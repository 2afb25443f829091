// The speed of converting gradients to 16-bit numbers and back, compared with copying them.

#include <antiphon/kernels.hpp>

#include "scenarios.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <numeric>

namespace bench {
namespace {

/// The fastest of a few runs, which excludes the run that warms the caches.
double best_seconds(const std::function<void()>& work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < 5; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

template <class Half>
void compare_with_copy(std::vector<Metric>& metrics, std::size_t kibibytes,
                       const MeasureOptions& measure_options) {
  std::vector<float> gradient(kibibytes * 1024 / sizeof(float));
  std::iota(gradient.begin(), gradient.end(), 0.0F);
  antiphon::kernels::scale(gradient, 1e-3);
  constexpr std::size_t offset = 512;
  std::vector<float> room(gradient.size() + offset);
  const std::span copy = std::span(room).first(gradient.size());
  std::vector<Half> halves(gradient.size());
  std::vector<double> narrowing;
  std::vector<double> widening;
  for (int round = 0; round < rounds_for(measure_options); ++round) {
    // Copies to two addresses, since on some processors a copy is many times slower at certain
    // distances.
    const auto copy_to = [&](float* place) {
      return best_seconds([&] { std::memcpy(place, gradient.data(), kibibytes * 1024); });
    };
    const double copying = std::min(copy_to(room.data()), copy_to(&room[offset]));
    narrowing.push_back(copying / best_seconds([&] { antiphon::kernels::cast(halves, gradient); }));
    widening.push_back(copying / best_seconds([&] { antiphon::kernels::cast(copy, halves); }));
  }
  require(
      std::ranges::equal(copy, gradient, {}, {}, [](float value) { return float{Half(value)}; }),
      "conversion");
  const std::string_view name = to_string(antiphon::data_type_of<Half>);
  metrics.push_back(
      {fmt::format("{} KiB to {}", kibibytes, name), quantile(narrowing, 0.5), "x memcpy"});
  metrics.push_back(
      {fmt::format("{} KiB from {}", kibibytes, name), quantile(widening, 0.5), "x memcpy"});
}

}  // namespace

std::vector<Metric> conversion(const antiphon::Group& world,
                               const MeasureOptions& measure_options) {
  std::vector<Metric> metrics;
  // A size that fits a core's cache, and the sizes of a reducer's buckets.
  for (const std::size_t kibibytes : {128U, 1024U, 25 * 1024U}) {
    if (world.rank() == 0) {
      compare_with_copy<antiphon::Float16>(metrics, kibibytes, measure_options);
      compare_with_copy<antiphon::BFloat16>(metrics, kibibytes, measure_options);
    }
  }
  world.barrier().get();
  return metrics;
}

}  // namespace bench
