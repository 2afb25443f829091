// Learns to predict the category of a WordNet gloss from its words, on a parameter server:
//
//     mpirun --enable-recovery -n 6 build/release/bin/parameter_server --kill 5 --kill-server
//
// The first ranks are servers, the next is a spare, and the others are workers. Here a worker and
// server 0 die halfway. The spare then takes over that server's shard, from its checkpoint.

#include <antiphon/parameter_server.hpp>

#include "../startup.hpp"
#include "model.hpp"

#include <csignal>
#include <numeric>
#include <random>

namespace {

namespace ps = antiphon::ps;
using antiphon::Group;

struct Options {
  std::filesystem::path data = "/usr/share/wordnet";
  std::filesystem::path checkpoints = "/tmp";
  int servers = 2;
  int steps = 500;
  int staleness = 2;
  int victim = -1;
  bool kills_server = false;

  [[nodiscard]] int spare() const { return servers; }
  [[nodiscard]] int first_worker() const { return servers + 1; }
};

std::vector<int> ranks_between(int first, int end) {
  std::vector<int> ranks(static_cast<std::size_t>(end - first));
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

antiphon::Future<int> next_lost_shard(Group world, int servers) {
  antiphon::LostRank lost;
  do {
    lost = co_await world.next_lost_rank();
  } while (lost.rank >= servers);
  co_return lost.rank;
}

/// Serves until all workers have gone. A message from a worker kills the process.
void serve(int shard, const Options& options, const Group& world) {
  const std::vector<int> workers = ranks_between(options.first_worker(), world.size());
  const ps::TableOptions words{.name = "words",
                               .width = model::width,
                               .optimizer = ps::adagrad(0.2F),
                               .initializer = ps::normal(0, 0.01F)};
  const ps::TableOptions classifier{.name = "classifier",
                                    .size = model::classifier_size,
                                    .optimizer = ps::adagrad(0.2F),
                                    .initializer = ps::normal(0, 0.1F)};
  const ps::Server server(world, {.tables = {words, classifier},
                                  .shard = shard,
                                  .shards = options.servers,
                                  .consistency = ps::Consistency::bounded_staleness,
                                  .staleness = options.staleness,
                                  .workers = static_cast<int>(workers.size()),
                                  .checkpoint_directory = options.checkpoints,
                                  .failover_timeout = std::chrono::seconds(1)});
  // Serves until a worker tells this server to die, or until the receive fails because all workers
  // have gone. The 0 is a dummy value to receive into.
  if (world.recv(0, workers, antiphon::any_tag, {.timeout = antiphon::no_timeout}).result()) {
    std::raise(SIGKILL);
  }
}

/// The first worker also asks for checkpoints, kills the server, and prints the result.
void work(const wordnet::Glosses& glosses, const Options& options, const Group& world) {
  const ps::Worker worker = ps::connect(world, ranks_between(0, options.servers)).get();
  const ps::SparseTable words = worker.sparse("words");
  const ps::DenseTable classifier = worker.dense("classifier");
  antiphon::Scope scope;
  scope.spawn(next_lost_shard(world, options.servers).then([&](int shard) {
    worker.redirect(shard, world.channel(options.spare()));
  }));

  const bool is_first = world.rank() == options.first_worker();
  std::mt19937 random(static_cast<unsigned>(world.rank()));
  for (int step = 0; step < options.steps; ++step) {
    model::Batch batch(wordnet::sample(glosses.training, 256, random));
    when_all(words.pull(batch.words, batch.embeddings), classifier.pull(batch.classifier)).get();
    batch.run();
    when_all(words.push(batch.words, batch.embedding_gradients),
             classifier.push(batch.classifier_gradients))
        .get();
    if (is_first && step % 100 == 0) {
      worker.checkpoint().get();
    }
    if (step == options.steps / 2 && world.rank() == options.victim) {
      std::raise(SIGKILL);
    } else if (step == options.steps / 2 && is_first && options.kills_server) {
      world.send(0, /*to=*/0).get();
      fmt::print("{}\n", world.recv(0, /*from=*/0).result().error().reason());
    }
  }
  if (is_first) {
    model::Batch batch(glosses.held_out);
    when_all(words.lookup(batch.words, batch.embeddings), classifier.pull(batch.classifier)).get();
    fmt::print("held-out accuracy: {:.1f}%\n", batch.run());
    for (int shard = 0; const ps::ShardStatistics& each : worker.statistics().get()) {
      fmt::print("shard {}: {} rows, {} updates, {} lost\n", shard++, each.rows, each.updates,
                 each.lost_updates);
    }
    std::filesystem::remove_all(options.checkpoints);
  }
}

/// Reads a worker's glosses, and returns the settings that all ranks must share.
std::string prepare(wordnet::Glosses& glosses, const Options& options, const Group& world) {
  if (world.size() <= options.first_worker()) {
    throw std::runtime_error(fmt::format("{} servers, a spare and a worker need more than {} ranks",
                                         options.servers, world.size()));
  }
  if (options.victim != -1 &&
      (options.victim <= options.first_worker() || options.victim >= world.size())) {
    throw std::runtime_error(
        fmt::format("--kill is {}; expected a rank after the first worker, which is rank {}",
                    options.victim, options.first_worker()));
  }
  if (world.rank() >= options.first_worker()) {
    glosses = wordnet::read(options.data);
  }
  return fmt::format("--servers {} --steps {}", options.servers, options.steps);
}

bool run(const wordnet::Glosses& glosses, Options options, const Group& world) {
  const unsigned run_id = world.broadcast(std::random_device()(), /*root=*/0).get();
  options.checkpoints /= fmt::format("checkpoints-{:x}", run_id);
  if (world.rank() < options.servers) {
    serve(world.rank(), options, world);
  } else if (world.rank() > options.spare()) {
    work(glosses, options, world);
  } else if (const auto shard = next_lost_shard(world, options.servers).result()) {
    serve(shard.value(), options, world);
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Trains on WordNet, with a parameter server.", "parameter_server");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", options.data, "The folder with WordNet's data.noun and so on");
  app.add_option("--checkpoints", options.checkpoints, "A folder that all ranks share");
  app.add_option("--servers", options.servers)->check(CLI::Range(1, 1000).description(""));
  app.add_option("--steps", options.steps)->check(CLI::PositiveNumber.description(""));
  app.add_option("--staleness", options.staleness)->check(CLI::Range(0, 1000).description(""));
  app.add_option("--kill", options.victim, "The rank of a worker that dies halfway");
  app.add_flag("--kill-server", options.kills_server, "Server 0 dies halfway");
  wordnet::Glosses glosses;
  return startup::run_job(
      app, argc, argv, [&](const Group& world) { return prepare(glosses, options, world); },
      [&](const antiphon::Runtime& runtime) { return run(glosses, options, runtime.world()); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "parameter_server: %s\n", error.what());
  return 1;
}
