#include "network.hpp"

#include <cmath>
#include <random>
#include <type_traits>

namespace fashion_mnist {
namespace {

using Eigen::MatrixXf;

template <class Float>
std::array<std::span<Float>, Network::shapes.size()> split(std::span<Float> flat) noexcept {
  std::array<std::span<Float>, Network::shapes.size()> tensors;
  for (std::size_t index = 0; const Network::Shape& shape : Network::shapes) {
    tensors[index++] = flat.first(shape.rows * shape.columns);
    flat = flat.subspan(shape.rows * shape.columns);
  }
  return tensors;
}

/// The weights and biases of one layer, or their gradients.
template <class Float>
struct Layer {
  using Matrix = Eigen::Map<std::conditional_t<std::is_const_v<Float>, const MatrixXf, MatrixXf>>;

  Layer(const std::array<std::span<Float>, Network::shapes.size()>& tensors, std::size_t index)
      : biases(tensors[(2 * index) + 1].data(), std::ssize(tensors[(2 * index) + 1]), 1),
        weights(tensors[2 * index].data(), biases.rows(),
                std::ssize(tensors[2 * index]) / biases.rows()) {}

  [[nodiscard]] MatrixXf apply(const MatrixXf& input) const {
    return (weights * input).colwise() + biases.col(0);
  }

  void set_gradient(const MatrixXf& input, const MatrixXf& output_gradient) {
    weights.noalias() = output_gradient * input.transpose();
    biases = output_gradient.rowwise().sum();
  }

  Matrix biases;
  Matrix weights;
};

Eigen::Map<Eigen::ArrayXf> array_of(std::span<float> values) {
  return {values.data(), std::ssize(values)};
}

}  // namespace

Network::Tensors Network::tensors_of(std::span<float> flat) noexcept { return split(flat); }

Network::Network(unsigned seed) : parameters_(parameter_count), velocity_(parameter_count) {
  std::mt19937 random(seed);
  for (const std::size_t index : {0U, 1U}) {
    Layer layer(split(parameters()), index);
    std::normal_distribution<float> normal(0,
                                           std::sqrt(2 / static_cast<float>(layer.weights.cols())));
    layer.weights = layer.weights.unaryExpr([&](float) { return normal(random); });
  }
}

float Network::backward(const Batch& batch, float factor, const Tensors& gradient,
                        const std::function<void(std::size_t)>& on_gradient) const {
  const auto all = split(std::span(parameters_));
  const MatrixXf features = Layer(all, 0).apply(batch.images).cwiseMax(0);
  MatrixXf error = Layer(all, 1).apply(features);

  // Each column of scores becomes its softmax, less one at the right class.
  float loss = 0;
  for (Eigen::Index column = 0; const int label : batch.labels) {
    auto scores = error.col(column++).array();
    scores -= scores.maxCoeff();
    const float log_total = std::log(scores.exp().sum());
    loss += log_total - scores[label];
    scores = (scores - log_total).exp();
    scores[label] -= 1;
  }

  error *= factor;

  Layer(gradient, 1).set_gradient(features, error);
  on_gradient(3);
  on_gradient(2);
  const MatrixXf passed_back = Layer(all, 1).weights.transpose() * error;
  Layer(gradient, 0).set_gradient(batch.images, (features.array() > 0).select(passed_back, 0));
  on_gradient(1);
  on_gradient(0);
  return loss;
}

int Network::count_correct(const Batch& batch) const {
  const auto all = split(std::span(parameters_));
  const MatrixXf scores = Layer(all, 1).apply(Layer(all, 0).apply(batch.images).cwiseMax(0));
  int correct = 0;
  for (Eigen::Index column = 0; const int label : batch.labels) {
    Eigen::Index best = 0;
    scores.col(column++).maxCoeff(&best);
    correct += best == label ? 1 : 0;
  }
  return correct;
}

void Network::descend(const Tensors& gradient, float learning_rate) {
  constexpr float momentum = 0.9F;
  constexpr float weight_decay = 1e-4F;
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    auto weights = array_of(split(parameters())[index]);
    auto velocity = array_of(split(std::span(velocity_))[index]);
    const auto slope = array_of(gradient[index]) + weight_decay * weights;
    velocity = momentum * velocity + slope;
    weights -= learning_rate * (slope + momentum * velocity);
  }
}

}  // namespace fashion_mnist
