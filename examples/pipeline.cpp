// Trains a network whose layers are split in stages across the ranks:
//
//     mpirun -n 4 build/release/bin/pipeline
//
// Each micro-batch is a coroutine on each rank, which waits for the previous stage, and later for
// the next stage. So all stages work at once, without an explicit schedule. Then each rank trains
// the whole network alone, and compares the results.

#include <antiphon/antiphon.hpp>

#include <Eigen/Core>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>
#include <span>
#include <vector>

namespace {

using antiphon::Future;
using antiphon::Group;
using Matrix = Eigen::MatrixXf;
using Layers = std::vector<Matrix>;

constexpr int depth = 8;
constexpr int width = 64;
constexpr int samples = 32;  // In a micro-batch.
constexpr int micro_batches = 8;
constexpr int steps = 40;
constexpr float learning_rate = 0.2F / (samples * micro_batches);

Matrix noise(int columns, int seed) {
  std::mt19937 random(static_cast<unsigned>(seed));
  std::normal_distribution<float> normal;
  return Matrix::NullaryExpr(width, columns, [&] { return normal(random); });
}

std::span<float> flat(Matrix& matrix) { return {matrix.data(), matrix.data() + matrix.size()}; }

int first_layer(int rank, int ranks) { return depth * rank / ranks; }

struct Pass {
  Layers gradients;
  float loss = 0;
};

/// The forward and backward pass of one micro-batch. The target output is half of the input.
Future<Pass> pass(const Layers* stage, Group group, int index) {
  const antiphon::Tag tag{index};
  const bool is_first = group.rank() == 0;
  const bool is_last = group.rank() + 1 == group.size();
  const int before = is_first ? antiphon::no_rank : group.rank() - 1;
  const int after = is_last ? antiphon::no_rank : group.rank() + 1;

  Layers activations{is_first ? noise(samples, depth + index) : Matrix(width, samples)};
  co_await group.recv(flat(activations.back()), before, tag);
  for (const Matrix& weights : *stage) {
    Matrix output = (weights * activations.back()).array().tanh();
    activations.push_back(std::move(output));
  }
  co_await group.send(flat(activations.back()), after, tag);

  Pass result{Layers(stage->size())};
  Matrix error(width, samples);
  if (is_last) {
    error = activations.back() - (noise(samples, depth + index) / 2);
    result.loss = error.squaredNorm() / (width * samples * micro_batches);
  }
  co_await group.recv(flat(error), after, tag);
  for (std::size_t layer = stage->size(); layer-- > 0;) {
    error.array() *= 1 - activations[layer + 1].array().square();
    result.gradients[layer] = error * activations[layer].transpose();
    error = (*stage)[layer].transpose() * error;
  }
  co_await group.send(flat(error), before, tag);
  co_return result;
}

/// Returns this rank's layers.
Future<Layers> train(Group group, bool reports) {
  Layers stage;
  for (int layer = first_layer(group.rank(), group.size());
       layer < first_layer(group.rank() + 1, group.size()); ++layer) {
    stage.emplace_back(noise(width, layer) / std::sqrt(float{width}));
  }
  for (int step = 1; step <= steps; ++step) {
    std::vector<Future<Pass>> passes(micro_batches);
    std::ranges::generate(passes,
                          [&, index = 0]() mutable { return pass(&stage, group, index++); });
    // The passes end in any order, but are summed in a fixed order.
    const std::vector<Pass> results = co_await when_all(std::move(passes));
    float loss = 0;
    for (const Pass& result : results) {
      loss += result.loss;
      for (std::size_t layer = 0; layer < stage.size(); ++layer) {
        stage[layer] -= learning_rate * result.gradients[layer];
      }
    }
    if (reports && step % 10 == 0) {
      std::cout << "step " << step << ": loss " << loss << '\n';
    }
  }
  co_return stage;
}

}  // namespace

int main() try {
  const auto runtime = antiphon::Runtime::launch();
  const Group world = runtime.world();
  const bool reports = world.rank() + 1 == world.size();  // The last stage has the loss.
  const Layers stage = train(world, reports).get();
  const Layers whole = train(world.subgroup({world.rank()}).get(), /*reports=*/false).get();

  bool same = std::equal(stage.begin(), stage.end(),
                         whole.begin() + first_layer(world.rank(), world.size()));
  world.all_reduce(same, antiphon::ReduceOp::BAND).get();
  if (reports) {
    std::cout << "the weights of " << world.size() << " stages are "
              << (same ? "the same as" : "NOT as") << " on one rank\n";
  }
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "pipeline: " << error.what() << '\n';
  return 1;
}
