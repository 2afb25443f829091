// The all-reduce beside a lower bound on its time: a loop on buffers that all ranks map.

#include <antiphon/kernels.hpp>

#include "scenarios.hpp"
#include "text.hpp"

#include <algorithm>
#include <array>
#include <optional>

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

}  // namespace

std::vector<Metric> bare_loop(const antiphon::Group& world, const MeasureOptions& measure_options) {
  MeasureOptions options = measure_options;
  options.type = antiphon::DataType::f32;
  const Operation& all_reduce = *std::ranges::find(operations(), "all_reduce", &Operation::name);
  const auto call_antiphon = [&](const Call& call) { all_reduce.antiphon(call, world); };

  std::vector<Metric> metrics;
  for (const std::size_t bytes : options.sizes) {
    const MappedBuffers mapped(world, bytes / sizeof(float));
    std::array<std::optional<double>, 3> times;
    auto& [bare, on_heap, on_allocated] = times;
    const std::array contenders{
        Contender{[&](std::size_t) { return antiphon::Buffer(mapped.own()); },
                  [&](const Call&) { mapped.all_reduce(); }, &bare},
        Contender{buffers_from(nullptr, options), call_antiphon, &on_heap},
        Contender{buffers_from(options.runtime, options), call_antiphon, &on_allocated}};
    require(time_in_turns(all_reduce, bytes, options, contenders) == 0, "bare_loop");
    metrics.push_back({size_text(bytes) + ", bare loop", bare.value(), "us"});
    metrics.push_back({size_text(bytes) + ", heap buffers", on_heap.value() / bare.value(), "x"});
    metrics.push_back(
        {size_text(bytes) + ", allocated buffers", on_allocated.value() / bare.value(), "x"});
  }
  return metrics;
}

}  // namespace bench
