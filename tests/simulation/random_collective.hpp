#pragma once

#include "tests/simulation/simulation.hpp"
#include "tests/support/reference.hpp"

namespace test {

/// A collective with random arguments, each rank's buffers for it, and its right result.
class RandomCollective {
 public:
  explicit RandomCollective(Simulation& simulation) {
    static const auto reductions = all_reductions();
    const int size = simulation.size();
    reduction_ = reductions[simulation.below(reductions.size())];
    if (simulation.below(3) == 0) {
      root_ = simulation.below(size);
    }
    const auto count = simulation.below<std::size_t>(simulation.below(2) == 0 ? 5 : 300);
    const bool shared = simulation.below(3) == 0;
    std::vector<Data> inputs;
    for (int rank = 0; rank < size; ++rank) {
      const Data& data =
          inputs.emplace_back(random_data(reduction_.type, count, simulation.random()));
      const auto input = simulation.memory(rank, data.size(), shared);
      std::ranges::copy(data, input.begin());
      const bool in_place = root_ || simulation.below(2) == 0;
      ranks_.push_back(
          {input, in_place ? input : simulation.memory(rank, data.size(), shared), {}});
    }
    expected_ = root_ ? inputs[static_cast<std::size_t>(*root_)] : reduce(reduction_, inputs);
  }

  /// One rank's part.
  struct Part {
    std::span<std::byte> input;
    std::span<std::byte> output;
    antiphon::Future<void> future;
  };

  void issue(const antiphon::Group& group, const antiphon::CallOptions& options = {}) {
    Part& own = part(group.rank());
    const antiphon::Buffer output = buffer_of(own.output, reduction_.type);
    own.future = root_ ? group.broadcast(output, *root_, options)
                       : group.all_reduce(output, buffer_of(own.input, reduction_.type),
                                          op_of(group.rank(), reduction_), options);
  }

  Part& part(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] bool is_right(int rank) { return std::ranges::equal(part(rank).output, expected_); }

 private:
  Reduction reduction_{};
  std::optional<int> root_;  ///< For a broadcast.
  std::vector<Part> ranks_;
  Data expected_;
};

}  // namespace test
