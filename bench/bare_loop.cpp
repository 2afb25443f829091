// The all-reduce beside a lower bound on its time: a loop on buffers that all ranks map.

#include <antiphon/kernels.hpp>

#include "buffers.hpp"
#include "scenarios.hpp"
#include "text.hpp"

#include <algorithm>
#include <array>
#include <chrono>

namespace bench {
namespace {

/// A buffer of f32 for each rank, in memory that all ranks map.
class MappedBuffers {
 public:
  MappedBuffers(const antiphon::Group& world, std::size_t count)
      : rank_(static_cast<std::size_t>(world.rank())) {
    float* data = nullptr;
    MPI_Win_allocate_shared(static_cast<MPI_Aint>(count * sizeof(float)), sizeof(float),
                            MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&data), &window_);
    for (int rank = 0; rank < world.size(); ++rank) {
      MPI_Aint bytes = 0;
      int unit = 0;
      MPI_Win_shared_query(window_, rank, &bytes, &unit, static_cast<void*>(&data));
      buffers_.emplace_back(data, count);
    }
  }
  MappedBuffers(const MappedBuffers&) = delete;
  MappedBuffers& operator=(const MappedBuffers&) = delete;
  ~MappedBuffers() { MPI_Win_free(&window_); }

  [[nodiscard]] std::span<float> own() const noexcept { return buffers_[rank_]; }

  /// Each rank sums its share of all buffers, and writes the sum to all of them.
  void all_reduce() const {
    constexpr std::size_t piece_count = 2048;  // A piece stays in the first-level cache.
    const std::size_t end = own().size() * (rank_ + 1) / buffers_.size();
    for (std::size_t at = own().size() * rank_ / buffers_.size(); at < end; at += piece_count) {
      const std::span<float> sum = own().subspan(at, std::min(piece_count, end - at));
      for_each_other(at, sum.size(), [&](auto piece) { antiphon::kernels::add(sum, piece); });
      for_each_other(at, sum.size(), [&](auto piece) { std::ranges::copy(sum, piece.begin()); });
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }

 private:
  template <class Function>
  void for_each_other(std::size_t first, std::size_t count, Function function) const {
    for (std::size_t rank = 0; rank < buffers_.size(); ++rank) {
      if (rank != rank_) {
        function(buffers_[rank].subspan(first, count));
      }
    }
  }

  std::size_t rank_;
  MPI_Win window_ = MPI_WIN_NULL;
  std::vector<std::span<float>> buffers_;
};

/// One way to all-reduce `data`, and the slowest rank's time for each call.
struct Variant {
  std::span<float> data;
  std::function<void()> all_reduce;
  std::vector<double> seconds{};  // NOLINT(readability-redundant-member-init)

  void call(const Pattern& input, const Pattern& sum) {
    input.write(std::as_writable_bytes(data), seconds.size());
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    all_reduce();
    double time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    require(sum.matches(std::as_bytes(data), seconds.size()), "bare_loop");
    seconds.push_back(time);
  }
};

}  // namespace

std::vector<Metric> bare_loop(const antiphon::Group& world, const MeasureOptions& measure_options) {
  constexpr auto type = antiphon::DataType::f32;
  const Pattern input(type, [&](std::size_t at) { return input_value(world.rank(), 0, at); });
  const Pattern sum(type, [&](std::size_t at) { return sum_of_inputs(world.size(), 0, at); });

  std::vector<Metric> metrics;
  for (const std::size_t bytes : measure_options.sizes) {
    const std::size_t count = bytes / sizeof(float);
    const MappedBuffers mapped(world, count);
    std::vector<float> heap(count);
    auto allocated = measure_options.runtime->allocate<float>(count);
    const std::span shared(allocated.data(), count);
    std::array variants{Variant{mapped.own(), [&] { mapped.all_reduce(); }},
                        Variant{heap, [&] { world.all_reduce(heap).get(); }},
                        Variant{shared, [&] { world.all_reduce(shared).get(); }}};

    // Each round moves about 64 MiB.
    const std::size_t calls = std::clamp<std::size_t>((64U << 20U) / (bytes + 1), 2, 200);
    for (int round = 0; round < rounds_for(measure_options); ++round) {
      for (Variant& variant : variants) {
        for (std::size_t index = 0; index < calls; ++index) {
          variant.call(input, sum);
        }
      }
    }
    const auto median = [&](std::size_t index) { return quantile(variants[index].seconds, 0.5); };
    metrics.push_back({size_text(bytes) + ", bare loop", 1e6 * median(0), "us"});
    metrics.push_back({size_text(bytes) + ", heap buffers", median(1) / median(0), "x"});
    metrics.push_back({size_text(bytes) + ", allocated buffers", median(2) / median(0), "x"});
  }
  return metrics;
}

}  // namespace bench
