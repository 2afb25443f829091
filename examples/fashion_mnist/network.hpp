#pragma once

#include "dataset.hpp"

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace fashion_mnist {

/// A classifier with one hidden layer. Its parameters are one flat array, of four tensors.
class Network {
 public:
  static constexpr std::size_t hidden = 256;

  struct Shape {
    const char* name;
    std::size_t rows;
    std::size_t columns;
  };
  static constexpr std::array shapes{
      Shape{"hidden.weights", pixels, hidden}, Shape{"hidden.biases", 1, hidden},
      Shape{"output.weights", hidden, classes}, Shape{"output.biases", 1, classes}};
  static constexpr std::size_t parameter_count = ((pixels + 1) * hidden) + ((hidden + 1) * classes);

  using Tensors = std::array<std::span<float>, shapes.size()>;
  [[nodiscard]] static Tensors tensors_of(std::span<float> flat) noexcept;

  explicit Network(unsigned seed);

  [[nodiscard]] std::span<float> parameters() noexcept { return parameters_; }
  [[nodiscard]] std::span<float> velocity() noexcept { return velocity_; }

  /// Writes the gradient of `factor` times the batch's summed cross-entropy, and returns that sum.
  /// Calls `on_gradient` for each tensor as soon as its gradient is complete.
  float backward(const Batch& batch, float factor, const Tensors& gradient,
                 const std::function<void(std::size_t)>& on_gradient) const;
  /// The number of images in the batch that are classified correctly.
  [[nodiscard]] int count_correct(const Batch& batch) const;
  /// One step of gradient descent with Nesterov's momentum.
  void descend(const Tensors& gradient, float learning_rate);

 private:
  std::vector<float> parameters_;
  std::vector<float> velocity_;
};

}  // namespace fashion_mnist
