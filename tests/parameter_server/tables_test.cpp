// Pulls and pushes, optimisers, eviction, and bad input.

#include <antiphon/rpc.hpp>

#include "tests/parameter_server/cluster.hpp"

#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <stdexcept>

namespace test {
namespace {

using antiphon::CallOutcome;

/// One value under an optimiser's textbook formula, in double precision.
struct ReferenceValue {
  void update(const std::string& optimizer, double gradient) {
    constexpr double rate = 0.1;
    if (optimizer == "sgd") {
      value -= rate * gradient;
    } else if (optimizer == "adagrad") {
      second += gradient * gradient;
      value -= rate * gradient / (std::sqrt(second) + 1e-10);
    } else {
      ++steps;
      first = (0.9 * first) + (0.1 * gradient);
      second = (0.999 * second) + (0.001 * gradient * gradient);
      value -= rate * (first / (1 - std::pow(0.9, steps))) /
               (std::sqrt(second / (1 - std::pow(0.999, steps))) + 1e-8);
    }
  }

  double value = 0;
  double first = 0;
  double second = 0;
  int steps = 0;
};

Floats some_gradients(std::size_t count, std::size_t step) {
  Floats gradients(count);
  for (std::size_t i = 0; i < count; ++i) {
    gradients[i] = static_cast<float>(((i * 7) + (step * 13)) % 23) - 11.25F;
  }
  return gradients;
}

bool is_close(const Floats& values, const std::vector<ReferenceValue>& expected) {
  return std::ranges::equal(values, expected, [](float value, const ReferenceValue& reference) {
    return std::abs(value - reference.value) < 1e-4;
  });
}

BOOST_AUTO_TEST_SUITE(tables)

BOOST_AUTO_TEST_CASE(a_pull_creates_rows_and_a_lookup_does_not) {
  ps::ServerOptions options = counter_options(3);
  options.tables[0].initializer = ps::uniform(-1, 1, 7);
  const Keys keys{0, std::numeric_limits<ps::Key>::max(), 5, 0, ps::Key{1} << 63U};
  Floats expected(keys.size() * 3);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    options.tables[0].initializer(keys[i], std::span(expected).subspan(i * 3, 3));
  }
  for (const int shards : {1, 3}) {
    const LocalServers servers(options, shards);
    const ps::Worker worker = servers.connect();
    const auto rows = [&] {
      std::uint64_t count = 0;
      for (const ps::ShardStatistics& shard : worker.statistics().get()) {
        count += shard.rows;
      }
      return count;
    };
    Floats values(expected.size());
    worker.sparse("counters").lookup(keys, values).get();
    CHECK_EQ(values, expected);
    const ps::Worker reader = servers.connect({.read_only = true});
    CHECK_EQ(pulled(reader.sparse("counters"), keys), expected);
    CHECK_EQ(pulled(reader.dense("totals")), Floats(600));
    CHECK_FAILS(reader.sparse("counters").push(keys, values), invalid_argument, "read-only");
    CHECK_EQ(rows(), 0U);

    CHECK_EQ(pulled(worker.sparse("counters"), keys), expected);
    CHECK_EQ(rows(), 4U);
    worker.sparse("counters").push({}, {}).get();
    worker.sparse("counters").pull({}, {}).get();
  }
}

BOOST_AUTO_TEST_CASE(initializers_have_their_distributions) {
  const auto moments = [](const ps::Initializer& initializer) {
    Floats values(30'000);
    for (std::size_t key = 0; key < values.size() / 3; ++key) {
      initializer(key, std::span(values).subspan(key * 3, 3));
    }
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    const double square = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    return std::pair(mean, (square / count) - (mean * mean));
  };
  const auto [uniform_mean, uniform_variance] = moments(ps::uniform(1, 4));
  CHECK(std::abs(uniform_mean - 2.5) < 0.03 && std::abs(uniform_variance - 0.75) < 0.03);
  const auto [normal_mean, normal_variance] = moments(ps::normal(1, 2));
  CHECK(std::abs(normal_mean - 1) < 0.05 && std::abs(normal_variance - 4) < 0.15);
  CHECK(moments(ps::normal(1, 2, 1)).first != normal_mean);
}

BOOST_AUTO_TEST_CASE(keys_with_the_same_hash_have_their_own_rows) {
  const LocalServers servers(counter_options());
  const ps::SparseTable table = servers.connect().sparse("counters");
  // These two agree in all 40 bits that the index keeps.
  const Keys keys{1561061, 1875491};
  table.push({keys.data(), 1}, Floats{-1}).get();
  CHECK_EQ(pulled(table, keys), Floats{1, 0});
  table.push(keys, Floats{-2, -5}).get();
  CHECK_EQ(pulled(table, keys), Floats{3, 5});
}

BOOST_AUTO_TEST_CASE(optimizers_match_their_formulas_and_duplicates_are_summed_first) {
  constexpr std::size_t width = 19;
  constexpr std::size_t size = 300;  // Two rows: one is padded, and one of three shards has none.
  for (const ps::Optimizer& optimizer : {ps::sgd(0.1F), ps::adagrad(0.1F), ps::adam(0.1F)}) {
    const auto count_from_zero = [](ps::Key /*key*/, std::span<float> values) {
      std::iota(values.begin(), values.end(), 0.0F);
      std::ranges::for_each(values, [](float& value) { value /= 64; });
    };
    const LocalServers servers(
        {.tables = {{.name = "sparse", .width = width, .optimizer = optimizer},
                    {.name = "dense",
                     .size = size,
                     .optimizer = optimizer,
                     .initializer = count_from_zero}}},
        optimizer.name == "adagrad" ? 1 : 3);
    const ps::Worker worker = servers.connect();
    std::vector<ReferenceValue> sparse(8 * width);
    std::vector<ReferenceValue> dense(size);
    for (std::size_t i = 0; i < size; ++i) {
      dense[i].value = static_cast<double>(i) / 64;
    }
    for (std::size_t step = 0; step < 10; ++step) {
      const Keys keys{step % 8, (step * 3) % 8, 7, step % 8};
      const Floats gradients = some_gradients(keys.size() * width, step);
      Floats values(gradients.size());
      worker.sparse("sparse").push_pull(keys, gradients, values).get();
      CHECK_EQ(values, pulled(worker.sparse("sparse"), keys));
      std::map<std::size_t, double> sums;
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        sums[(keys[i / width] * width) + (i % width)] += gradients[i];
      }
      for (const auto& [position, sum] : sums) {
        sparse[position].update(optimizer.name, sum);
      }

      const Floats dense_gradients = some_gradients(size, step);
      values.resize(size);
      worker.dense("dense").push_pull(dense_gradients, values).get();
      for (std::size_t i = 0; i < size; ++i) {
        dense[i].update(optimizer.name, dense_gradients[i]);
      }
      CHECK(is_close(values, dense));
    }
    CHECK(is_close(pulled(worker.sparse("sparse"), first_keys(8)), sparse));
  }
}

BOOST_AUTO_TEST_CASE(a_users_function_that_throws_changes_nothing) {
  const auto momentum = [](const ps::Rows& rows) {
    for (std::size_t i = 0; i < rows.values.size(); ++i) {
      rows.state[i] = (rows.state[i] / 2) + rows.gradients[i];
      rows.values[i] -= rows.state[i];
    }
    if (rows.keys.back() == 13) {
      throw antiphon::Error(antiphon::ErrorCode::timeout, "", "unlucky key");
    }
  };
  const auto initializer = [](ps::Key key, std::span<float> /*values*/) {
    if (key == 14) {
      throw std::runtime_error("no such word");
    }
  };
  for (const auto consistency : {ps::Consistency::asynchronous, ps::Consistency::synchronous}) {
    const LocalServers servers(
        {.tables = {{.name = "table",
                     .width = 1,
                     .optimizer = {.name = "momentum", .state_per_value = 1, .update = momentum},
                     .initializer = initializer}},
         .consistency = consistency});
    const ps::SparseTable table = servers.connect().sparse("table");
    count_up(table, {1, 2}).get();
    const auto error = error_of([&] { count_up(table, {1, 13}).get(); });
    CHECK_ERROR(error, exception, "optimizer", "unlucky key");
    CHECK(error && error->outcome() == CallOutcome::handler_failed);
    CHECK_FAILS([&] { count_up(table, {1, 14}).get(); }, exception, "initializer", "no such word");
    count_up(table, {1}).get();
    CHECK_EQ(pulled(table, {1, 2, 13}), Floats{2.5, 1, 0});
    CHECK_EQ(servers.servers[0]->statistics().rows, 3U);
  }
}

BOOST_AUTO_TEST_CASE(old_rows_are_evicted) {
  ps::ServerOptions options = counter_options();
  options.tables[0].max_age = 50ms;
  const LocalServers servers(options);
  const ps::SparseTable table = servers.connect().sparse("counters");
  const Keys keys = first_keys(10'000);
  count_up(table, keys).get();
  wait_until([&] { return servers.servers[0]->statistics().rows == 0; });
  CHECK_EQ(servers.servers[0]->statistics().evicted_rows, keys.size());
  CHECK_EQ(pulled(table, keys), Floats(keys.size()));
}

BOOST_AUTO_TEST_CASE(a_failure_lists_its_shards_and_the_others_have_succeeded) {
  LocalServers servers(counter_options(), 3);
  const ps::Worker worker = servers.connect();
  const ps::SparseTable table = worker.sparse("counters");
  servers.servers[0].reset();
  servers.servers[2].reset();
  const Keys keys = first_keys(30);
  const Floats gradients(keys.size(), -1);
  Keys alive;
  std::ranges::copy_if(keys, std::back_inserter(alive),
                       [](ps::Key key) { return ps::shard_of(key, 3) == 1; });
  // Shard 1 has answered the push once it has answered a later pull.
  antiphon::Future<void> push = table.push(keys, gradients);
  wait_until([&] { return pulled(table, alive) == Floats(alive.size(), 1); });
  push.cancel();
  const auto error = error_of(push);
  CHECK_ERROR(error, cancelled, "push", "shards 0, 2");
  CHECK_EQ(ps::failed_shards(error.value()), std::vector{0, 2});

  Floats values(keys.size());
  CHECK_FAILS(table.pull(keys, values, {.timeout = 20ms}), timeout, "pull", "shard 0");
  std::stop_source stop;
  antiphon::Future<void> pull = table.pull(keys, values, {.stop_token = stop.get_token()});
  stop.request_stop();
  CHECK_FAILS(pull, cancelled, "pull");

  // A call waits for replacements, at the old address or at a new one.
  push = table.push(keys, gradients);
  servers.start(0);
  ps::ServerOptions options = counter_options();
  options.shard = 2;
  options.shards = 3;
  const antiphon::Runtime elsewhere = start_runtime();
  const antiphon::Listener listener = elsewhere.listen("127.0.0.1:0");
  const ps::Server replacement(elsewhere, listener, options);
  worker.redirect(2, servers.worker_runtime.connect(listener.address()));
  push.get();
  values = pulled(table, keys);
  for (const ps::Key key : keys) {
    CHECK_EQ(values[key], ps::shard_of(key, 3) == 1 ? 2.0F : 1.0F);
  }
}

BOOST_AUTO_TEST_CASE(ranks_of_a_group_serve_any_shard) {
  antiphon::run_local(4, [](const antiphon::Group& world) {
    if (world.rank() % 2 == 1) {
      ps::ServerOptions options = counter_options();
      options.shard = world.rank() == 1 ? 1 : 0;
      options.shards = 2;
      options.consistency = ps::Consistency::synchronous;
      options.workers = 2;
      ps::Server server(world, options);
      world.barrier().get();
      server.drain().get();
      return;
    }
    {
      // The worker with fewer steps leaves, and the other goes on alone.
      const ps::SparseTable table = ps::connect(world, {3, 1}).get().sparse("counters");
      const Keys keys = first_keys(10);
      for (int step = 1; step <= 3 + world.rank(); ++step) {
        count_up(table, keys).get();
        CHECK(pulled(table, keys).back() >= static_cast<float>(step));
      }
      CHECK(world.rank() == 0 || pulled(table, keys) == Floats(10, 5));
    }
    world.barrier().get();
  });
}

BOOST_AUTO_TEST_CASE(bad_calls_are_refused) {
  const LocalServers servers(counter_options(2), 2);
  const ps::Worker worker = servers.connect();
  const Keys keys{1, 2};
  Floats four(4);
  Floats three(3);
  CHECK_FAILS([&] { return worker.sparse("count"); }, invalid_argument, "count", "totals");
  CHECK_FAILS([&] { return worker.sparse("totals"); }, invalid_argument, "is dense");
  CHECK_FAILS(worker.sparse("counters").pull(keys, three), invalid_argument, "3 floats", "2 keys");
  CHECK_FAILS(worker.sparse("counters").push(keys, three), invalid_argument, "gradients");
  CHECK_FAILS(worker.sparse("counters").push_pull(keys, four, four), invalid_argument, "overlaps");
  CHECK_FAILS(worker.dense("totals").push(four), invalid_argument, "has 600");
  CHECK_FAILS(worker.checkpoint(), invalid_argument, "checkpoint_directory");

  const antiphon::Runtime& runtime = servers.worker_runtime;
  const auto& addresses = servers.addresses;
  CHECK_FAILS(ps::connect(runtime, {}), invalid_argument, "0 servers");
  CHECK_FAILS(ps::connect(runtime, {addresses[1], addresses[0]}), mismatch,
              "this server holds shard ", "but is listed as shard ", "shard order");
  CHECK_FAILS(ps::connect(runtime, {addresses[0]}), mismatch,
              "holds shard 0 of 2, but is listed as shard 0 of 1");
  CHECK_FAILS(ps::connect(runtime, addresses, {.replicas = 2}), mismatch,
              "the worker has `replicas` = 2");
  const LocalServers wider(counter_options(3), 2);
  CHECK_FAILS(ps::connect(runtime, {addresses[0], wider.addresses[1]}), mismatch,
              "different tables", "table \"counters\" with width 2",
              "table \"counters\" with width 3");

  const antiphon::Listener listener = servers.runtime.listen("127.0.0.1:0");
  antiphon::rpc::Server plain = listener.serve();
  plain.on(antiphon::rpc::Method{1}, [](const antiphon::rpc::Request&) {});
  CHECK_FAILS(ps::connect(runtime, {listener.address()}), unsupported, "not a parameter server");
}

BOOST_AUTO_TEST_CASE(shards_and_replicas_need_the_same_learning_rate) {
  ps::ServerOptions options = counter_options();
  const LocalServers servers(options, 2);
  options.tables[1].optimizer = ps::sgd(0.25F);
  const LocalServers slower(options, 2);
  CHECK_FAILS(ps::connect(servers.worker_runtime, {servers.addresses[0], slower.addresses[1]}),
              mismatch, "totals", "sgd(learning_rate = 1)", "sgd(learning_rate = 0.25)");

  const antiphon::Listener first = servers.runtime.listen("127.0.0.1:0");
  const antiphon::Listener second = slower.runtime.listen("127.0.0.1:0");
  antiphon::Promise<antiphon::Error> reported;
  antiphon::Future<antiphon::Error> report = reported.get_future();
  options.replicas = 2;
  options.partner_address = second.address();
  options.on_error = [&](const antiphon::Error& error) { reported.set_value(error); };
  const ps::Server one(servers.runtime, first, options);
  options.tables = counter_options().tables;
  options.replica = 1;
  options.partner_address = first.address();
  options.on_error = [](const antiphon::Error&) {};
  const ps::Server other(slower.runtime, second, options);
  CHECK_ERROR(std::optional(report.get()), mismatch, "replicas", "totals", "learning_rate = 0.25");
}

BOOST_AUTO_TEST_CASE(bad_options_are_refused) {
  const antiphon::Runtime runtime = start_runtime();
  const antiphon::Listener listener = runtime.listen("127.0.0.1:0");
  const auto check = [&](void (*change)(ps::ServerOptions&), const char* words) {
    ps::ServerOptions options = counter_options();
    change(options);
    CHECK_FAILS([&] { return ps::Server(runtime, listener, options); }, invalid_argument, words);
  };
  check([](auto& options) { options.tables.clear(); }, "empty");
  check([](auto& options) { options.tables[0].size = 1; }, "either");
  check([](auto& options) { options.tables[0].optimizer = {}; }, "optimizer");
  check([](auto& options) { options.tables[1].max_age = 1s; }, "is dense");
  check([](auto& options) { options.tables[1].name = "counters"; }, "two tables");
  check([](auto& options) { options.shard = 1; }, "shards");
  check([](auto& options) { options.staleness = 1; }, "bounded_staleness");
  check([](auto& options) { options.checkpoint_interval = 1s; }, "checkpoint_directory");
  check([](auto& options) { options.replicas = 3; }, "1 or 2");
  check([](auto& options) { options.replicas = 2; }, "partner_address");
  CHECK_FAILS([] { return ps::sgd(std::nanf("")); }, invalid_argument, "learning_rate");
  CHECK_FAILS([] { return ps::adam(1, 1); }, invalid_argument, "beta1");
  CHECK_FAILS([] { return ps::uniform(1, 0); }, invalid_argument, "low");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
