#pragma once

#include "dataset.hpp"

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace fashion_mnist {

/// A classifier with one hidden layer. Its parameters are one flat array, and so is a gradient.
class Network {
 public:
  static constexpr int hidden = 256;
  static constexpr std::size_t parameter_count = ((pixels + 1) * hidden) + ((hidden + 1) * classes);

  /// Hears of each layer's part of the gradient as soon as it is complete.
  using OnGradient = std::function<void(std::span<float>)>;

  explicit Network(unsigned seed);

  [[nodiscard]] std::span<float> parameters() noexcept { return parameters_; }

  /// Writes the gradient of the batch's summed cross-entropy into `gradient`, and returns that sum.
  float backward(const Batch& batch, std::span<float> gradient,
                 const OnGradient& on_gradient) const;
  /// How many of the batch it classifies rightly.
  [[nodiscard]] int count_correct(const Batch& batch) const;
  /// One step of gradient descent with momentum.
  void descend(std::span<const float> gradient, float learning_rate);

 private:
  std::vector<float> parameters_;
  Eigen::ArrayXf velocity_;
};

}  // namespace fashion_mnist
