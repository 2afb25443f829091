// The all-reduce beside lower bounds on its time: loops on buffers that all ranks map.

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

  /// Each rank sums its share of all buffers, and then copies the other ranks' sums. Like Antiphon,
  /// it writes only its own memory.
  void all_reduce_by_reading() const {
    for_each_piece([&](std::size_t at, std::span<float> sum) { add_others(at, sum); });
    MPI_Barrier(MPI_COMM_WORLD);
    for (std::size_t rank = 0; rank < buffers_.size(); ++rank) {
      if (rank != rank_) {
        std::ranges::copy(buffers_[rank].subspan(start(rank), start(rank + 1) - start(rank)),
                          own().subspan(start(rank)).begin());
      }
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }

  /// Each rank sums its share of all buffers, and writes the sum to all of them.
  void all_reduce_by_writing() const {
    for_each_piece([&](std::size_t at, std::span<float> sum) {
      add_others(at, sum);
      for_each_other(at, sum.size(), [&](auto piece) { std::ranges::copy(sum, piece.begin()); });
    });
    MPI_Barrier(MPI_COMM_WORLD);
  }

 private:
  /// Where the share of `rank` begins.
  [[nodiscard]] std::size_t start(std::size_t rank) const noexcept {
    return own().size() * rank / buffers_.size();
  }

  /// Divides this rank's share into pieces that stay in the first-level cache.
  template <class Function>
  void for_each_piece(Function function) const {
    constexpr std::size_t piece_count = 2048;
    const std::size_t end = start(rank_ + 1);
    for (std::size_t at = start(rank_); at < end; at += piece_count) {
      function(at, own().subspan(at, std::min(piece_count, end - at)));
    }
  }

  void add_others(std::size_t at, std::span<float> sum) const {
    for_each_other(at, sum.size(), [&](auto piece) { antiphon::kernels::add(sum, piece); });
  }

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
    const antiphon::Buffer own(mapped.own());
    std::array<std::optional<double>, 4> times;
    auto& [reading, writing, on_heap, on_allocated] = times;
    const std::array contenders{
        Contender{[&](const Call&) { mapped.all_reduce_by_reading(); }, &reading, nullptr, &own},
        Contender{[&](const Call&) { mapped.all_reduce_by_writing(); }, &writing, nullptr, &own},
        Contender{call_antiphon, &on_heap},
        Contender{call_antiphon, &on_allocated, options.runtime}};
    require(time_in_turns(all_reduce, bytes, options, contenders) == 0, "bare_loop");
    const std::string size = size_text(bytes);
    const double base = reading.value();
    metrics.push_back({size + ", bare loop that reads its peers", base, "us"});
    metrics.push_back({size + ", bare loop that writes them too", writing.value() / base, "x"});
    metrics.push_back({size + ", heap buffers", on_heap.value() / base, "x"});
    metrics.push_back({size + ", allocated buffers", on_allocated.value() / base, "x"});
  }
  return metrics;
}

}  // namespace bench
