// Data-parallel training on Fashion-MNIST:  mpirun -n 2 build/release/bin/train --hook powersgd
//
// Every rank holds the whole network and takes a share of each batch. A reducer averages the output
// layer's gradient while the hidden layer's is being computed.

#include <antiphon/antiphon.hpp>

#include "fashion_mnist/data_parallel.hpp"
#include "startup.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

namespace {

using antiphon::GradientReducer;
using antiphon::Group;
using antiphon::ReduceOp;
using fashion_mnist::Dataset;
using fashion_mnist::Network;

constexpr std::size_t max_batch_size = 200;

struct Options {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  std::string hook = "allreduce";
  int epochs = 10;
  unsigned seed = 1;
  double required_accuracy = 85;
};

struct Data {
  Dataset training;
  Dataset test;
};

template <class... Arguments>
void report(const Group& world, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (world.rank() == 0) {
    fmt::print(format, std::forward<Arguments>(arguments)...);
    std::fflush(stdout);
  }
}

/// Returns the summed loss of `batch`, this rank's share. Its gradient is multiplied by `factor`.
float train_on(const fashion_mnist::Batch& batch, Network& network, GradientReducer& reducer,
               float learning_rate, float factor) {
  const Network::Tensors gradient = fashion_mnist::gradients_in(reducer);
  const float loss = network.backward(batch, factor, gradient,
                                      [&](std::size_t index) { reducer.mark_ready(index); });
  reducer.finish_step().get();
  network.descend(gradient, learning_rate);
  reducer.after_update().get();
  return loss;
}

/// Reads `data`, and returns the settings that all ranks must share.
std::string prepare(const Options& options, Data& data) {
  const antiphon::Hook hook(options.hook);
  data = {Dataset(options.data, "train"), Dataset(options.data, "t10k")};
  return fmt::format("--hook {} --epochs {} --seed {} with {} training and {} test images",
                     hook->name(), options.epochs, options.seed, data.training.size(),
                     data.test.size());
}

bool train(const Options& options, const Data& data, const antiphon::Runtime& runtime) {
  const Group world = runtime.world();
  const auto& [training, test] = data;

  Network network(options.seed + static_cast<unsigned>(world.rank()));
  GradientReducer reducer = reducer_for(network, options.hook, world);
  report(world, "training {} parameters on {} images, across {} rank(s), with the hook {}\n",
         Network::parameter_count, training.size(), world.size(), options.hook);

  std::mt19937 random(options.seed);  // The same order on every rank.
  std::vector<std::size_t> order = indices_of(training);
  const std::size_t batch_size = std::min(max_batch_size, order.size());
  const std::size_t steps = order.size() / batch_size;
  // With this factor, the mean over the ranks is the mean over the whole batch, even if the shares
  // are unequal.
  const float factor = static_cast<float>(world.size()) / static_cast<float>(batch_size);
  const std::uint64_t bytes_at_start = runtime.counters().bytes_sent;
  std::chrono::duration<double> elapsed{};
  double accuracy = 0;
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    const auto start = std::chrono::steady_clock::now();
    float loss = 0;
    for (std::size_t step = 0; step < steps; ++step) {
      const double done =
          (epoch + (static_cast<double>(step) / static_cast<double>(steps))) / options.epochs;
      const auto batch = std::span(order).subspan(step * batch_size, batch_size);
      loss += train_on(training.batch(fashion_mnist::share_of(batch, world)), network, reducer,
                       static_cast<float>(0.04 * (1 - done)), factor);
    }
    elapsed += std::chrono::steady_clock::now() - start;
    world.all_reduce(loss).get();
    accuracy = accuracy_on(test, network, world);
    report(world, "epoch {:2}/{}  loss {:.3f}  accuracy {:.1f}%  {:5.1f} s\n", epoch + 1,
           options.epochs, loss / static_cast<float>(steps * batch_size), accuracy,
           elapsed.count());
  }

  const std::uint64_t bytes =
      world.all_reduce(runtime.counters().bytes_sent - bytes_at_start, ReduceOp::AVG).get();
  report(world, "each step: {:.3f} ms, {} bytes sent by a rank\n",
         1e3 * elapsed.count() / static_cast<double>(reducer.steps()), bytes / reducer.steps());
  const bool identical = weights_are_identical(network, world);
  report(world, "test accuracy: {:.2f}%\n", accuracy);
  report(world, "weights: {} on all {} rank(s)\n", identical ? "identical" : "NOT the same",
         world.size());
  const bool is_good = accuracy >= options.required_accuracy;
  if (!is_good) {
    report(world, "that is below the required {}%\n", options.required_accuracy);
  }
  return is_good;
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Trains a small network on Fashion-MNIST, data-parallel across the ranks of a job.",
               "train");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", options.data, "The folder with the four IDX files, gzipped or not");
  app.add_option("--hook", options.hook,
                 "allreduce, noop, f16, bf16, int8, topk, powersgd or postlocalsgd; with options "
                 "as in 'f16(powersgd(rank=4))'");
  app.add_option("--epochs", options.epochs)->check(CLI::Range(1, 1000).description(""));
  app.add_option("--seed", options.seed);
  app.add_option("--min-accuracy", options.required_accuracy,
                 "Fail below this test accuracy, in percent")
      ->check(CLI::Range(0.0, 100.0).description(""));
  Data data;
  return startup::run_job(
      app, argc, argv, [&](const Group&) { return prepare(options, data); },
      [&](const antiphon::Runtime& runtime) { return train(options, data, runtime); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "train: %s\n", error.what());
  return 1;
}
