// Workers and servers as real processes, which are killed or frozen.

#include "tests/parameter_server/cluster.hpp"

#include <sys/prctl.h>

#include <array>
#include <atomic>
#include <csignal>
#include <deque>

namespace test {
namespace {

using antiphon::Future;

constexpr std::size_t child_width = 16;

/// The fixture of a child process.
struct ChildRole {
  ChildRole() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

  static std::string argument(int index) {
    return boost::unit_test::framework::master_test_suite().argv[index];
  }

  antiphon::Runtime runtime = start_runtime();
};

BOOST_FIXTURE_TEST_SUITE(children, ChildRole, *boost::unit_test::disabled())

BOOST_AUTO_TEST_CASE(lone_server) {
  ps::ServerOptions options = counter_options(child_width);
  options.checkpoint_directory = argument(2);
  const antiphon::Listener listener = runtime.listen(argument(1));
  ps::Server(runtime, listener, options).ended().get();
}

BOOST_AUTO_TEST_CASE(replica_server) {
  ps::ServerOptions options = counter_options(child_width);
  options.tables[1].optimizer = ps::adam(0.1F);
  options.replicas = 2;
  options.replica = std::stoi(argument(2));
  options.partner_address = argument(3);
  options.failover_timeout = std::chrono::seconds(std::stoi(argument(4)));
  const antiphon::Listener listener = runtime.listen(argument(1));
  ps::Server(runtime, listener, options).ended().get();
}

BOOST_AUTO_TEST_CASE(worker_of_two_steps) {
  const ps::Worker worker = ps::connect(runtime, {argument(1), argument(2)}).get();
  count_up(worker.sparse("counters"), {1}).get();
  count_up(worker.sparse("counters"), {1}).get();
  runtime.timer().sleep_for(antiphon::no_timeout).get();
}

BOOST_AUTO_TEST_SUITE_END()

/// One shard with two replicas, and a worker that always has several pushes in flight.
class ReplicatedShard {
 public:
  explicit ReplicatedShard(int failover_seconds) : failover_seconds_(failover_seconds) {
    start(0);
    start(1);
    worker_ =
        ps::connect(runtime_, {addresses_[0].text, addresses_[1].text}, {.replicas = 2}).get();
    // With these rows, a copy of the shard takes several batches.
    const Keys all = first_keys(30'000);
    worker_->sparse("counters").push(all, Floats(all.size() * child_width)).get();
  }

  void start(std::size_t replica) {
    replicas.at(replica).emplace(
        "replica_server",
        std::vector{addresses_.at(replica).text, std::to_string(replica),
                    addresses_.at(1 - replica).text, std::to_string(failover_seconds_)});
  }

  /// Leaves 8 pushes in flight.
  void push(int count) {
    for (; count > 0; --count, ++pushes_) {
      in_flight_.push_back(count_up(worker_->sparse("counters"), keys_));
      if (in_flight_.size() > 8) {
        in_flight_.front().get();
        in_flight_.pop_front();
      }
    }
  }

  void push_until_replicated() {
    wait_until([&] {
      push(10);
      return worker_->statistics().get().front().is_replicated;
    });
  }

  void check_every_push_counts_once() {
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
      in_flight_.front().get();
    }
    CHECK_EQ(pulled(worker_->sparse("counters"), keys_),
             Floats(keys_.size() * child_width, static_cast<float>(pushes_)));
    CHECK_EQ(worker_->lost_updates().get(), 0U);
    CHECK_EQ(worker_->statistics().get().front().rows, 30'000U);
  }

  [[nodiscard]] ps::DenseTable totals() const { return worker_->dense("totals"); }

  std::array<std::optional<Child>, 2> replicas;

 private:
  int failover_seconds_;
  std::array<ReservedAddress, 2> addresses_;
  Keys keys_ = first_keys(200);
  antiphon::Runtime runtime_ = start_runtime();
  std::optional<ps::Worker> worker_;
  std::deque<Future<void>> in_flight_;
  int pushes_ = 0;
};

BOOST_FIXTURE_TEST_SUITE(kills, TemporaryDirectory)

BOOST_AUTO_TEST_CASE(a_killed_worker_blocks_nobody) {
  for (const auto consistency :
       {ps::Consistency::synchronous, ps::Consistency::bounded_staleness}) {
    ps::ServerOptions options = counter_options();
    options.consistency = consistency;
    options.workers = 2;
    options.worker_timeout = antiphon::no_timeout;
    const LocalServers servers(options, 2);
    std::optional<Child> other(std::in_place, "worker_of_two_steps", servers.addresses);
    const ps::SparseTable table = servers.connect().sparse("counters");
    const Keys keys{1};
    const Floats gradients{-1};
    Floats values(1);
    table.push_pull(keys, gradients, values).get();
    table.push_pull(keys, gradients, values).get();
    Future<void> third = table.push_pull(keys, gradients, values);
    CHECK(!third.wait_for(20ms));
    other.reset();
    third.get();
    CHECK_EQ(values, Floats{consistency == ps::Consistency::synchronous ? 3.0F : 5.0F});
  }
}

BOOST_AUTO_TEST_CASE(a_replacement_takes_over_and_the_lost_updates_are_counted) {
  const ReservedAddress address;
  const std::vector<std::string> arguments{address.text, path};
  std::optional<Child> server(std::in_place, "lone_server", arguments);
  const antiphon::Runtime runtime = start_runtime();
  const std::array workers{ps::connect(runtime, {address.text}).get(),
                           ps::connect(runtime, {address.text}).get()};
  const Keys keys{1, 2};
  const auto push = [&](std::size_t worker, int count) {
    for (; count > 0; --count) {
      count_up(workers.at(worker).sparse("counters"), keys).get();
    }
  };
  push(0, 5);
  workers[0].checkpoint().get();
  push(0, 3);
  push(1, 4);
  server.reset();
  Future<void> waiting = count_up(workers[0].sparse("counters"), keys);
  server.emplace("lone_server", arguments);
  waiting.get();
  CHECK_EQ(pulled(workers[1].sparse("counters"), {1}), Floats(child_width, 6));
  CHECK_EQ(workers[0].lost_updates().get(), 3U);
  CHECK_EQ(workers[1].lost_updates().get(), 4U);

  // The second replacement has the same checkpoint, and is in this process.
  server.reset();
  std::atomic<std::uint64_t> reported = 0;
  ps::ServerOptions options = counter_options(child_width);
  options.checkpoint_directory = path;
  options.on_lost_updates = [&](std::uint64_t count) { reported += count; };
  const antiphon::Listener listener = runtime.listen(address.text);
  const ps::Server replacement(runtime, listener, options);
  push(0, 1);
  push(1, 1);
  CHECK_EQ(reported.load(), 8U);
  CHECK_EQ(replacement.statistics().lost_updates, 8U);
  CHECK_EQ(workers[0].lost_updates().get(), 4U);
}

BOOST_AUTO_TEST_CASE(a_kill_during_a_checkpoint_leaves_the_last_good_one) {
  const ReservedAddress address;
  const std::vector<std::string> arguments{address.text, path};
  std::optional<Child> server(std::in_place, "lone_server", arguments);
  const antiphon::Runtime runtime = start_runtime();
  const ps::Worker worker = ps::connect(runtime, {address.text}).get();
  const ps::SparseTable table = worker.sparse("counters");
  const Keys keys = first_keys(100'000);
  count_up(table, keys).get();
  worker.checkpoint().get();

  // Takes checkpoints until the server is frozen in the middle of one.
  const std::filesystem::path temporary = path / "shard-0-of-1.checkpoint.0.tmp";
  float saved = 1;
  for (;; ++saved) {
    count_up(table, keys).get();
    Future<void> checkpoint = worker.checkpoint();
    wait_until([&] { return exists(temporary) || checkpoint.ready(); });
    server->freeze();
    if (exists(temporary)) {
      checkpoint.cancel();
      server.reset();
      CHECK_FAILS(checkpoint, cancelled);
      break;
    }
    server->thaw();
    checkpoint.get();
  }
  server.emplace("lone_server", arguments);
  CHECK_EQ(pulled(table, keys), Floats(keys.size() * child_width, saved));
  CHECK_EQ(worker.lost_updates().get(), 1U);
  worker.checkpoint().get();
  CHECK(!exists(temporary));
}

BOOST_AUTO_TEST_CASE(two_replicas_lose_no_acknowledged_push) {
  ReplicatedShard shard(/*failover_seconds=*/120);
  ps::ServerOptions options = counter_options();
  options.tables[1].optimizer = ps::adam(0.1F);
  const LocalServers reference(options);
  const ps::DenseTable expected = reference.connect().dense("totals");
  // The primary twice, and then the backup twice.
  float gradient = 1;
  for (const std::size_t victim : {0U, 1U, 1U, 1U}) {
    shard.push_until_replicated();
    gradient = 1 - (2 * gradient);
    shard.totals().push(Floats(600, gradient)).get();
    expected.push(Floats(600, gradient)).get();
    shard.push(30);
    shard.replicas.at(victim).reset();
    shard.push(30);
    shard.check_every_push_counts_once();
    CHECK_EQ(pulled(shard.totals()), pulled(expected));
    shard.start(victim);
  }
}

BOOST_AUTO_TEST_CASE(a_frozen_primary_is_replaced_and_returns_as_the_backup) {
  ReplicatedShard shard(/*failover_seconds=*/3);
  shard.push_until_replicated();
  shard.replicas[0]->freeze();
  shard.push(30);
  shard.check_every_push_counts_once();
  shard.replicas[0]->thaw();
  shard.push_until_replicated();
  shard.replicas[1].reset();
  shard.push(30);
  shard.check_every_push_counts_once();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
