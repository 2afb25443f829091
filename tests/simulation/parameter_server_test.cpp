// Training on a parameter server in virtual time, while servers and workers fail at random points.

#include <antiphon/parameter_server.hpp>

#include "actors/training/parameter_server/row_store.hpp"
#include "tests/simulation/property.hpp"

#include <deque>
#include <map>
#include <numeric>
#include <optional>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

enum class TrainingFault : std::uint8_t {
  none,
  worker_dies,
  server_restarts,  ///< Without a checkpoint. With one replica, the shard loses all its updates.
  replica_dies,
  replica_freezes,
  count
};

/// The tasks that the ranks' executors have been given.
struct RankTasks {
  RankTasks() = default;
  RankTasks(const RankTasks&) = delete;
  RankTasks& operator=(const RankTasks&) = delete;
  /// Runs the continuations of the calls that the end of the simulation has failed.
  ~RankTasks() {
    while (run([](int /*rank*/) { return true; })) {
    }
  }

  /// Returns whether there was a task.
  bool run(const std::function<bool(int)>& is_running) {
    bool has_run = false;
    for (auto& [rank, tasks] : by_rank) {
      for (; !tasks.empty() && is_running(rank); has_run = true) {
        const Executor::Task task = std::move(tasks.front());
        tasks.pop_front();
        task();
      }
    }
    return has_run;
  }

  std::map<int, std::deque<Executor::Task>> by_rank;
};

/// Each worker has one key on each shard, whose value counts that worker's pushes.
class SimulatedTraining {
 public:
  static constexpr int steps = 12;
  static constexpr int worker_count = 3;

  explicit SimulatedTraining(std::uint64_t seed)
      : fault_(static_cast<TrainingFault>(seed % static_cast<int>(TrainingFault::count))),
        consistency_(static_cast<ps::Consistency>(seed % 3)),
        shards_(1 + static_cast<int>(seed % 2)),
        replicas_(fault_ >= TrainingFault::replica_dies || seed % 7 < 3 ? 2 : 1),
        simulation_(seed, server_count() + worker_count,
                    Cluster::from_seed(seed, server_count() + worker_count)),
        servers_(static_cast<std::size_t>(server_count())),
        workers_(worker_count) {
    ps::Key key = 0;
    for (int index = 0; index < worker_count * shards_; keys_.push_back(key++), ++index) {
      while (ps::shard_of(key, shards_) != index % shards_) {
        ++key;
      }
    }
    std::vector<int> server_ranks(servers_.size());
    std::iota(server_ranks.begin(), server_ranks.end(), 0);
    for (const int rank : server_ranks) {
      start_server(rank);
    }
    for (int rank = server_count(); Trainer & trainer : workers_) {
      trainer.rank = rank++;
      trainer.values = values_.emplace_back(keys_.size());
      trainer.connecting = ps::connect(simulation_.world(trainer.rank), server_ranks,
                                       {.replicas = replicas_, .executor = executor(trainer.rank)});
    }
  }

  SimulatedTraining(const SimulatedTraining&) = delete;
  SimulatedTraining& operator=(const SimulatedTraining&) = delete;
  ~SimulatedTraining() {
    // A dead worker's last call fails, and nobody else would look at that failure.
    for (Trainer& trainer : workers_) {
      if (trainer.call.valid()) {
        static_cast<void>(trainer.call.recover([](const Error& /*error*/) {}));
      }
    }
  }

  void run() {
    const int fault_step = 1 + simulation_.below(steps - 2);
    run_until([&] { return workers_.front().step >= fault_step; });
    for (int turns = simulation_.below(30); turns > 0; --turns) {
      take_turn();
    }
    inject_fault();
    run_until([&] {
      return std::ranges::all_of(workers_, [&](const Trainer& trainer) {
        return trainer.step == steps || !simulation_.is_running(trainer.rank);
      });
    });
    check_every_push_is_applied_once_or_reported();
  }

 private:
  struct Trainer {
    int rank = 0;
    Future<ps::Worker> connecting;
    std::optional<ps::Worker> worker;
    Future<void> call;
    bool is_pulling = false;
    int step = 0;  ///< How many pushes have been followed by a pull.
    std::span<float> values;
  };

  [[nodiscard]] int server_count() const noexcept { return shards_ * replicas_; }
  [[nodiscard]] std::optional<ps::Server>& server(int rank) {
    return servers_[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] int staleness() const noexcept {
    return consistency_ == ps::Consistency::bounded_staleness ? 2 : 0;
  }
  [[nodiscard]] std::size_t first_key_of(const Trainer& trainer) const {
    return static_cast<std::size_t>(trainer.rank - server_count()) *
           static_cast<std::size_t>(shards_);
  }

  Executor executor(int rank) {
    return [this, rank](Executor::Task task) { tasks_.by_rank[rank].push_back(std::move(task)); };
  }

  void start_server(int rank) {
    const auto count_push = [](const ps::Rows& rows) {
      std::ranges::for_each(rows.values, [](float& value) { ++value; });
    };
    ps::ServerOptions options{
        .tables = {{.name = "pushes", .width = 1, .optimizer = {.update = count_push}}},
        .shard = rank / replicas_,
        .shards = shards_,
        .consistency = consistency_,
        .staleness = staleness(),
        .workers = worker_count,
        .worker_timeout = no_timeout,
        .replicas = replicas_,
        .replica = rank % replicas_,
        .failover_timeout = 200ms,
        .executor = executor(rank),
        .on_error = [](const Error& error) { report(false, {__FILE__, __LINE__}, error.what()); }};
    if (replicas_ == 2) {
      options.partner_rank = rank % 2 == 0 ? rank + 1 : rank - 1;
    }
    server(rank).emplace(simulation_.world(rank), std::move(options));
  }

  void inject_fault() {
    const int victim = simulation_.below(server_count());
    switch (fault_) {
      case TrainingFault::worker_dies: return simulation_.kill(workers_.back().rank);
      case TrainingFault::server_restarts: return start_server(victim);
      case TrainingFault::replica_dies: return simulation_.kill(victim);
      case TrainingFault::replica_freezes: {
        simulation_.freeze(victim);
        const auto end = simulation_.elapsed() + (10ms * simulation_.below(300));
        run_until([&] { return simulation_.elapsed() >= end; });
        simulation_.thaw(victim);
        // The two replicas find each other again, and then either may die.
        const int partner = victim % 2 == 0 ? victim + 1 : victim - 1;
        const auto settled = simulation_.elapsed() + 1s;
        run_until([&] { return simulation_.elapsed() >= settled; });
        const ps::ShardStatistics one = server(victim)->statistics();
        const ps::ShardStatistics other = server(partner)->statistics();
        CHECK(one.is_replicated && other.is_replicated && one.is_primary != other.is_primary);
        return simulation_.kill(simulation_.below(2) == 0 ? victim : partner);
      }
      default: return;
    }
  }

  void run_until(const std::function<bool()>& condition) {
    while (!condition()) {
      BOOST_REQUIRE_MESSAGE(simulation_.elapsed() < 60s, "training hangs");
      take_turn();
    }
  }

  void take_turn() {
    bool has_worked = tasks_.run([&](int rank) { return simulation_.is_running(rank); });
    for (Trainer& trainer : workers_) {
      // The last worker is slower than the others.
      if (simulation_.is_running(trainer.rank) &&
          simulation_.below(&trainer == &workers_.back() ? 8 : 2) == 0) {
        advance(trainer);
      }
      has_worked = has_worked || (simulation_.is_running(trainer.rank) && can_advance(trainer));
    }
    const TimePoint now = simulation_.world(workers_.front().rank).timer().now();
    simulation_.run_a_little(now + (has_worked ? 0ms : 5ms));
  }

  [[nodiscard]] static bool can_advance(const Trainer& trainer) {
    return trainer.worker ? trainer.step < steps && completed(trainer.call)
                          : completed(trainer.connecting);
  }

  void advance(Trainer& trainer) {
    if (!can_advance(trainer)) {
      return;
    }
    if (!trainer.worker) {
      trainer.worker = trainer.connecting.get();
    } else if (trainer.call.get(); std::exchange(trainer.is_pulling, !trainer.is_pulling)) {
      ++trainer.step;
      check_staleness(trainer);
    }
    const ps::SparseTable table = trainer.worker->sparse("pushes");
    const auto count = static_cast<std::size_t>(shards_);
    if (trainer.is_pulling) {
      trainer.call = table.pull(keys_, trainer.values);
    } else if (trainer.step < steps) {
      trainer.call = table.push(std::span(keys_).subspan(first_key_of(trainer), count),
                                std::span(gradients_).first(count));
    }
  }

  void check_staleness(const Trainer& trainer) {
    if (consistency_ == ps::Consistency::asynchronous || fault_ > TrainingFault::worker_dies) {
      return;
    }
    for (const Trainer& other : workers_) {
      for (int shard = 0; shard < shards_ && simulation_.is_running(other.rank); ++shard) {
        const auto seen =
            static_cast<int>(trainer.values[first_key_of(other) + static_cast<std::size_t>(shard)]);
        CHECK(seen >= trainer.step - staleness());
        CHECK(consistency_ != ps::Consistency::synchronous || seen == trainer.step);
      }
    }
  }

  void check_every_push_is_applied_once_or_reported() {
    for (Trainer& trainer : workers_) {
      if (!simulation_.is_running(trainer.rank)) {
        continue;
      }
      Future<void> lookup = trainer.worker->sparse("pushes").lookup(keys_, trainer.values);
      Future<std::uint64_t> lost = trainer.worker->lost_updates();
      run_until([&] { return completed(lookup) && completed(lost); });
      lookup.get();
      const auto own = trainer.values.begin() + static_cast<std::ptrdiff_t>(first_key_of(trainer));
      const auto applied = static_cast<int>(std::accumulate(own, own + shards_, 0.0F));
      CHECK_EQ(applied + static_cast<int>(lost.get()), steps * shards_);
      CHECK(lost.get() == 0 || (fault_ == TrainingFault::server_restarts && replicas_ == 1));
    }
  }

  TrainingFault fault_;
  ps::Consistency consistency_;
  int shards_;
  int replicas_;
  std::vector<ps::Key> keys_;
  std::vector<float> gradients_{1, 1};
  std::vector<std::vector<float>> values_;  ///< Outlives a dead worker's last pull.
  RankTasks tasks_;
  Simulation simulation_;
  std::vector<std::optional<ps::Server>> servers_;
  std::vector<Trainer> workers_;
};

BOOST_AUTO_TEST_SUITE(simulated_parameter_server)

BOOST_AUTO_TEST_CASE(training_survives_faults) {
  for_each_seed(210, [](std::uint64_t seed) { SimulatedTraining(seed).run(); });
}

BOOST_AUTO_TEST_CASE(only_unused_rows_are_evicted_and_a_drained_primary_hands_over) {
  RankTasks tasks;
  Simulation simulation(0, 3);
  const Executor executor(
      [&](Executor::Task task) { tasks.by_rank[0].push_back(std::move(task)); });
  const auto run_for = [&](std::chrono::milliseconds time) {
    const TimePoint limit = simulation.world(2).timer().now() + time;
    while (tasks.run([](int /*rank*/) { return true; }) ||
           simulation.world(2).timer().now() < limit) {
      simulation.run_a_little(simulation.world(2).timer().now() + 5ms);
    }
  };
  const auto finish = [&](auto future) {
    while (!completed(future)) {
      BOOST_REQUIRE(simulation.elapsed() < 60s);
      run_for(1ms);
    }
    return future.get();
  };
  const auto start = [&](int rank) {
    return ps::Server(
        simulation.world(rank),
        {.tables = {{.name = "rows", .width = 1, .optimizer = ps::sgd(1), .max_age = 8s}},
         .replicas = 2,
         .replica = rank,
         .partner_rank = 1 - rank,
         .executor = executor});
  };
  ps::Server first = start(0);
  const ps::Server second = start(1);
  const ps::SparseTable table =
      finish(ps::connect(simulation.world(2), {0, 1}, {.replicas = 2, .executor = executor}))
          .sparse("rows");
  const std::vector<ps::Key> keys{1, 2, 3};
  std::vector<float> values(3, -1);
  finish(table.push(keys, values));

  run_for(7500ms);
  finish(table.pull({&keys[1], 1}, {values.data(), 1}));
  finish(table.lookup(keys, values));
  CHECK_EQ(values, std::vector<float>{1, 1, 1});
  run_for(4s);
  CHECK(first.statistics().rows == 1 && second.statistics().rows == 1);

  finish(first.drain());
  finish(table.lookup(keys, values));
  CHECK_EQ(values, std::vector<float>{0, 1, 0});
  run_for(6s);
  CHECK(second.statistics().is_primary && !second.statistics().is_replicated);
}

BOOST_AUTO_TEST_CASE(a_snapshot_ignores_later_writes_insertions_and_evictions) {
  using ps::internal::RowStore;
  for_each_seed(20, [](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    RowStore store(8000);  // Few rows fill several blocks and slabs.
    std::map<ps::Key, float> model;
    const auto change = [&](int times) {
      for (; times > 0; --times) {
        const ps::Key key = random() % 200;
        ps::internal::RowNumber row = store.find(key);
        CHECK(row == RowStore::no_row ? !model.contains(key) : *store.data(row) == model.at(key));
        if (row != RowStore::no_row && random() % 2 == 0) {
          store.erase(row);
          model.erase(key);
          continue;
        }
        row = row == RowStore::no_row ? store.insert(key) : row;
        store.before_write({&row, 1});
        *store.data(row) = model[key] = static_cast<float>(random() % 1000);
      }
    };
    change(300);
    const std::map<ps::Key, float> expected = model;
    const auto snapshot = store.snapshot();
    std::map<ps::Key, float> saved;
    change(static_cast<int>(seed));
    while (const auto block = store.next_block(*snapshot)) {
      change(static_cast<int>(seed));
      for (std::size_t offset = 0; offset < block->size(); offset += store.stride()) {
        const float* row = &(*block)[offset];
        CHECK(saved.emplace(RowStore::key_of(row), row[RowStore::key_floats]).second);
      }
    }
    CHECK(saved == expected);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
