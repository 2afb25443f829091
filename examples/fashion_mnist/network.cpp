#include "network.hpp"

#include <cmath>
#include <random>
#include <type_traits>

namespace fashion_mnist {
namespace {

using Eigen::MatrixXf;

/// One layer's share of a flat array: the weights, then a last column of biases.
template <class Float>
struct Layer {
  using Matrix = Eigen::Map<std::conditional_t<std::is_const_v<Float>, const MatrixXf, MatrixXf>>;

  [[nodiscard]] Matrix weights() const { return {flat.data(), outputs, inputs}; }
  [[nodiscard]] Matrix biases() const { return {flat.data() + (outputs * inputs), outputs, 1}; }

  [[nodiscard]] MatrixXf apply(const MatrixXf& input) const {
    return (weights() * input).colwise() + biases().col(0);
  }

  void set_gradient(const MatrixXf& input, const MatrixXf& output_gradient) const {
    weights().noalias() = output_gradient * input.transpose();
    biases() = output_gradient.rowwise().sum();
  }

  std::span<Float> flat;
  Eigen::Index inputs;
  Eigen::Index outputs;
};

constexpr std::size_t first_layer_count = std::size_t{pixels + 1} * Network::hidden;

template <class Float>
Layer<Float> first_layer(std::span<Float> all) {
  return {all.first(first_layer_count), pixels, Network::hidden};
}

template <class Float>
Layer<Float> second_layer(std::span<Float> all) {
  return {all.subspan(first_layer_count), Network::hidden, classes};
}

}  // namespace

Network::Network(unsigned seed)
    : parameters_(parameter_count), velocity_(Eigen::ArrayXf::Zero(parameter_count)) {
  std::mt19937 random(seed);
  for (const Layer<float>& layer : {first_layer(parameters()), second_layer(parameters())}) {
    std::normal_distribution<float> normal(0, std::sqrt(2 / static_cast<float>(layer.inputs)));
    layer.weights() = layer.weights().unaryExpr([&](float) { return normal(random); });
  }
}

float Network::backward(const Batch& batch, std::span<float> gradient,
                        const OnGradient& on_gradient) const {
  const std::span all(parameters_);
  const MatrixXf features = first_layer(all).apply(batch.images).cwiseMax(0);
  MatrixXf error = second_layer(all).apply(features);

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

  second_layer(gradient).set_gradient(features, error);
  on_gradient(second_layer(gradient).flat);
  const MatrixXf passed_back = second_layer(all).weights().transpose() * error;
  first_layer(gradient).set_gradient(batch.images, (features.array() > 0).select(passed_back, 0));
  on_gradient(first_layer(gradient).flat);
  return loss;
}

int Network::count_correct(const Batch& batch) const {
  const std::span all(parameters_);
  const MatrixXf scores = second_layer(all).apply(first_layer(all).apply(batch.images).cwiseMax(0));
  int correct = 0;
  for (Eigen::Index column = 0; const int label : batch.labels) {
    Eigen::Index best = 0;
    scores.col(column++).maxCoeff(&best);
    correct += best == label ? 1 : 0;
  }
  return correct;
}

void Network::descend(std::span<const float> gradient, float learning_rate) {
  constexpr float momentum = 0.9F;
  constexpr float weight_decay = 1e-4F;
  Eigen::Map<Eigen::ArrayXf> weights(parameters_.data(), parameter_count);
  velocity_ = momentum * velocity_ + weight_decay * weights +
              Eigen::Map<const Eigen::ArrayXf>(gradient.data(), parameter_count);
  weights -= learning_rate * velocity_;
}

}  // namespace fashion_mnist
