// Trains on Fashion-MNIST with sharded parameter servers and bounded staleness:
//
//     mpirun --enable-recovery -n 5 build/release/bin/parameter_server --servers 2 --kill 4
//
// The first ranks are servers, and the others workers. No worker gets more than `--staleness` steps
// ahead of the slowest. With `--kill`, one dies halfway, and the rest go on.

#include "../fashion_mnist/network.hpp"
#include "../startup.hpp"
#include "server.hpp"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <numeric>
#include <random>

namespace parameter_server {
namespace {

using antiphon::Future;
using antiphon::Group;
using fashion_mnist::Network;

constexpr std::size_t batch_size = 100;
constexpr float learning_rate = 0.08F;
constexpr double required_accuracy = 84;

struct Options {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  int servers = 2;
  int steps = 500;
  int staleness = 2;
  int victim = -1;
};

/// A worker's data sets. They stay empty on a server.
struct Data {
  fashion_mnist::Dataset training;
  fashion_mnist::Dataset test;
};

std::span<float> shard_of(std::span<float> all, int server, int servers) {
  const auto edge = [&](int index) {
    return all.size() * static_cast<std::size_t>(index) / static_cast<std::size_t>(servers);
  };
  return all.first(edge(server + 1)).subspan(edge(server));
}

/// Fetches weights that include at least `steps` pushes of every living worker. Returns the lowest
/// number of pushes that they include.
Future<int> pull(Network& network, int steps, const Group& world, int servers) {
  std::vector<Future<int>> shards;
  for (int server = 0; server < servers; ++server) {
    const std::span shard = shard_of(network.parameters(), server, servers);
    shards.push_back(world.send(int{steps}, server, pull_tag)
                         .then([=] { return world.recv_message(server, pull_tag); })
                         .then([=](const antiphon::Message& reply) {
                           std::ranges::copy(reply.part<float>(1), shard.begin());
                           return reply.value<int>(0);
                         }));
  }
  return when_all(std::move(shards)).then([](const std::vector<int>& counts) {
    return std::ranges::min(counts);
  });
}

Future<void> push(std::span<float> change, const Group& world, int servers) {
  std::vector<Future<void>> shards(static_cast<std::size_t>(servers));
  for (int server = 0; Future<void> & sent : shards) {
    sent = world.send(shard_of(change, server, servers), server, push_tag);
    ++server;
  }
  return when_all(std::move(shards));
}

double accuracy_of(const Network& network, const fashion_mnist::Dataset& test) {
  std::vector<std::size_t> all(test.size());
  std::iota(all.begin(), all.end(), 0);
  return 100.0 * network.count_correct(test.batch(all)) / static_cast<double>(test.size());
}

/// Returns the largest number of steps by which this worker was ahead of the weights that it used.
int train(Network& network, const fashion_mnist::Dataset& training, const Group& world,
          const Options& options) {
  std::mt19937 random(static_cast<unsigned>(world.rank()));
  std::vector<std::size_t> batch(batch_size);
  std::vector<float> change(Network::parameter_count);
  int lead = 0;
  for (int step = 0; step < options.steps; ++step) {
    if (world.rank() == options.victim && step == options.steps / 2) {
      std::raise(SIGKILL);
    }
    const int slowest = pull(network, step - options.staleness, world, options.servers).get();
    lead = std::max(lead, step - slowest);

    std::ranges::generate(batch, [&] { return random() % training.size(); });
    const float left = 1 - (static_cast<float>(step) / static_cast<float>(options.steps));
    network.backward(training.batch(batch), -learning_rate * left / batch_size,
                     Network::tensors_of(change), [](std::size_t) {});
    push(change, world, options.servers).get();
  }
  return lead;
}

bool work(Network& network, const Data& data, const Group& world, const Options& options) {
  const int lead = train(network, data.training, world, options);
  pull(network, options.steps, world, options.servers).get();
  const double accuracy = accuracy_of(network, data.test);
  const bool is_good = accuracy >= required_accuracy && lead <= options.staleness;
  fmt::print("worker {} {}: test accuracy {:.1f}%, never more than {} steps ahead\n", world.rank(),
             is_good ? "has finished" : "has FAILED", accuracy, lead);
  return is_good;
}

/// Reads `data`, and returns the settings that all ranks must share.
std::string prepare(const Options& options, Data& data, const Group& world) {
  if (world.size() <= options.servers) {
    throw std::runtime_error(
        fmt::format("{} servers need more than {} ranks", options.servers, world.size()));
  }
  if (options.victim != -1 && (options.victim < options.servers || options.victim >= world.size() ||
                               world.size() - options.servers < 2)) {
    throw std::runtime_error(fmt::format(
        "--kill is {}; expected one of at least two workers, and those are ranks {} to {}",
        options.victim, options.servers, world.size() - 1));
  }
  if (world.rank() >= options.servers) {
    data = {{options.data, "train"}, {options.data, "t10k"}};
  }
  return fmt::format("--servers {} --steps {}", options.servers, options.steps);
}

bool run(const Options& options, const Data& data, const Group& world) {
  Network network(/*seed=*/1);
  if (world.rank() >= options.servers) {
    return work(network, data, world, options);
  }
  std::vector<int> workers(static_cast<std::size_t>(world.size() - options.servers));
  std::iota(workers.begin(), workers.end(), options.servers);
  Server(world, workers, shard_of(network.parameters(), world.rank(), options.servers))
      .serve()
      .get();
  fmt::print("server {} has finished\n", world.rank());
  return true;
}

}  // namespace
}  // namespace parameter_server

int main(int argc, char** argv) try {
  parameter_server::Options options;
  CLI::App app("Trains a small network on Fashion-MNIST, with parameter servers.",
               "parameter_server");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", options.data, "The folder with the four IDX files, gzipped or not");
  app.add_option("--servers", options.servers)->check(CLI::Range(1, 1000).description(""));
  app.add_option("--steps", options.steps, "Of each worker")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--staleness", options.staleness)->check(CLI::Range(0, 1000).description(""));
  app.add_option("--kill", options.victim, "The rank of a worker that dies halfway");
  parameter_server::Data data;
  return startup::run_job(
      app, argc, argv, [&](const antiphon::Group& world) { return prepare(options, data, world); },
      [&](const antiphon::Runtime& runtime) { return run(options, data, runtime.world()); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "parameter_server: %s\n", error.what());
  return 1;
}
