#pragma once

#include "tests/support/check.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace test {

using Floats = std::vector<float>;
using Shapes = std::vector<std::vector<std::size_t>>;

/// Normally distributed numbers, which depend only on `seed`.
inline Floats noise(std::size_t count, int seed) {
  std::mt19937 random(static_cast<unsigned>(seed));
  Floats values(count);
  std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
  return values;
}

/// Weights of the given shapes, named "p0" and so on, and their reducer. A flat list of gradients
/// is ordered from the last parameter to the first, like a bucket.
class Model {
 public:
  Model(const antiphon::Group& group, const Shapes& shapes,
        const antiphon::ReducerOptions& options = {})
      : weights(weights_for(shapes, group.rank())),
        reducer(antiphon::GradientReducer::create(group, parameters(shapes), options).get()) {}

  [[nodiscard]] std::size_t count() const { return gradients().size(); }

  [[nodiscard]] Floats gradients() const {
    Floats flat;
    for (std::size_t index = weights.size(); index-- > 0;) {
      std::ranges::copy(reducer.gradient<float>(index), std::back_inserter(flat));
    }
    return flat;
  }

  /// Writes each gradient and marks it as ready.
  void backward(const Floats& all) {
    std::span flat(all);
    for (std::size_t index = weights.size(); index-- > 0;) {
      const std::span gradient = reducer.gradient<float>(index);
      std::ranges::copy(flat.first(gradient.size()), gradient.begin());
      flat = flat.subspan(gradient.size());
      reducer.mark_ready(index);
    }
  }

  Floats step(const Floats& flat) {
    backward(flat);
    reducer.finish_step().get();
    return gradients();
  }

  std::vector<Floats> weights;
  antiphon::GradientReducer reducer;

 private:
  static std::vector<Floats> weights_for(const Shapes& shapes, int rank) {
    std::vector<Floats> all;
    for (const auto& shape : shapes) {
      all.emplace_back(
          std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()),
          static_cast<float>(rank + 1));
    }
    return all;
  }

  std::vector<antiphon::Parameter> parameters(const Shapes& shapes) {
    std::vector<antiphon::Parameter> all;
    for (const auto& shape : shapes) {
      all.push_back({"p" + std::to_string(all.size()), weights[all.size()], shape});
    }
    return all;
  }
};

}  // namespace test
