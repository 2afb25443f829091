// Synchronous updates and bounded staleness.

#include "tests/parameter_server/cluster.hpp"

#include <array>

namespace test {
namespace {

using antiphon::Future;

ps::ServerOptions stepped_options(ps::Consistency consistency, int workers) {
  ps::ServerOptions options = counter_options();
  options.consistency = consistency;
  options.workers = workers;
  options.worker_timeout = antiphon::no_timeout;
  return options;
}

/// Whether `future` is pending although the servers have handled the worker's earlier calls.
bool is_held(const ps::Worker& worker, const Future<void>& future) {
  worker.statistics().get();
  return !future.wait_for(10ms);
}

BOOST_AUTO_TEST_SUITE(steps)

BOOST_AUTO_TEST_CASE(a_synchronous_step_applies_the_mean_once) {
  ps::ServerOptions options = stepped_options(ps::Consistency::synchronous, 2);
  options.tables[0].optimizer = ps::adagrad(1);
  const LocalServers servers(options, 2);
  const ps::Worker first = servers.connect();
  const Keys first_rows{1, 2};
  const Floats first_gradients{-4, 6};
  Floats values(2);
  Future<void> push = first.sparse("counters").push_pull(first_rows, first_gradients, values);
  CHECK(is_held(first, push));

  const ps::Worker second = servers.connect();
  CHECK(is_held(first, push));
  second.sparse("counters").push(Keys{1}, Floats{2}).get();
  push.get();
  // Adagrad's first step has length 1. Two steps would have moved key 1 by less.
  CHECK_EQ(values, Floats{1, -1});

  const Floats ones(600, -1);
  push = first.dense("totals").push(ones);
  second.dense("totals").push(Floats(600, -4)).get();
  push.get();
  CHECK_EQ(pulled(second.dense("totals")), Floats(600, 2.5));
}

BOOST_AUTO_TEST_CASE(a_pull_waits_only_beyond_the_staleness) {
  ps::ServerOptions options = stepped_options(ps::Consistency::bounded_staleness, 2);
  options.staleness = 2;
  const LocalServers servers(options, 2);
  const ps::Worker fast = servers.connect();
  const ps::Worker slow = servers.connect();
  const ps::SparseTable table = fast.sparse("counters");
  const Keys keys{1};
  for (int step = 1; step <= 2; ++step) {
    count_up(table, keys).get();
    CHECK_EQ(pulled(table, keys), Floats{static_cast<float>(step)});
  }
  count_up(table, keys).get();
  Floats values(1);
  Future<void> pull = table.pull(keys, values);
  CHECK(is_held(fast, pull));
  Floats looked_up(1);
  table.lookup(keys, looked_up).get();
  CHECK_EQ(looked_up, Floats{3});

  count_up(slow.sparse("counters"), keys).get();
  pull.get();
  CHECK_EQ(values, Floats{4});
}

BOOST_AUTO_TEST_CASE(waiting_calls_never_keep_out_the_push_that_they_wait_for) {
  constexpr std::size_t steps = 100;  // Far more calls than a server holds for one client.
  const LocalServers servers(stepped_options(ps::Consistency::synchronous, 2));
  const std::array workers{servers.connect(), servers.connect()};
  const Keys keys{1};
  const Floats counters(1, -1);
  const Floats totals(600, -1);
  std::vector<Floats> values(2 * steps, Floats(1));
  std::vector<Future<void>> calls;
  for (std::size_t worker = 0; worker < 2; ++worker) {
    // The two workers begin with different tables.
    for (std::size_t call = 0; call < 2 * steps; ++call) {
      if (call / steps == worker) {
        calls.push_back(workers[worker].sparse("counters").push(keys, counters));
        calls.push_back(workers[worker].sparse("counters").pull(keys, values[call]));
      } else {
        calls.push_back(workers[worker].dense("totals").push(totals));
      }
    }
  }
  antiphon::when_all(std::move(calls)).get();
  for (std::size_t call = 0; call < 2 * steps; ++call) {
    CHECK(values[call][0] >= static_cast<float>((call % steps) + 1));
  }
  CHECK_EQ(pulled(workers[0].sparse("counters"), keys), Floats{steps});
  CHECK_EQ(pulled(workers[0].dense("totals")), Floats(600, steps));
}

BOOST_AUTO_TEST_CASE(a_newcomer_starts_at_the_current_step_and_may_leave) {
  const LocalServers servers(stepped_options(ps::Consistency::synchronous, 1), 2);
  const ps::Worker old = servers.connect();
  const ps::Worker reader = servers.connect({.read_only = true});
  const Keys keys = first_keys(4);
  for (int step = 0; step < 5; ++step) {
    count_up(old.sparse("counters"), keys).get();
  }
  const ps::Worker newcomer = servers.connect();
  Future<void> push = count_up(old.sparse("counters"), keys);
  CHECK(is_held(old, push));
  count_up(newcomer.sparse("counters"), keys).get();
  push.get();
  CHECK_EQ(pulled(reader.sparse("counters"), keys), Floats(4, 6));

  push = count_up(old.sparse("counters"), keys);
  CHECK(is_held(old, push));
  newcomer.leave().get();
  push.get();
}

BOOST_AUTO_TEST_CASE(a_push_that_was_given_up_is_not_waited_for) {
  const LocalServers servers(stepped_options(ps::Consistency::synchronous, 2));
  const ps::Worker first = servers.connect();
  const ps::Worker second = servers.connect();
  const Keys keys{1};
  CHECK_FAILS(first.sparse("counters").push(keys, Floats{-8}, {.timeout = 20ms}), timeout);
  Floats values(1);
  Future<void> pull = first.sparse("counters").pull(keys, values);
  CHECK(is_held(first, pull));
  count_up(second.sparse("counters"), keys).get();
  pull.get();
  CHECK_EQ(values, Floats{1});
}

BOOST_AUTO_TEST_CASE(a_timeout_names_the_table_and_the_likely_cause) {
  const LocalServers servers(stepped_options(ps::Consistency::synchronous, 2));
  const ps::SparseTable table = servers.connect().sparse("counters");
  std::optional<antiphon::Error> error;
  // On a slow machine, a push can time out before it is sent.
  wait_until([&] {
    error = error_of([&] { table.push(Keys{1}, Floats{1}, {.timeout = 50ms}).get(); });
    return !error || error->outcome() != antiphon::CallOutcome::not_executed;
  });
  CHECK_ERROR(error, timeout, "table \"counters\", shard 0", "waiting for other workers");
  CHECK(error && error->reason().find("method") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(steps_go_on_without_a_worker_that_is_stuck_or_absent) {
  ps::ServerOptions options = stepped_options(ps::Consistency::synchronous, 3);
  options.worker_timeout = 50ms;
  std::array<antiphon::Promise<antiphon::Error>, 2> reported;
  std::array reports{reported[0].get_future(), reported[1].get_future()};
  options.on_error = [&, count = std::size_t{0}](const antiphon::Error& error) mutable {
    if (count < reported.size()) {
      reported.at(count++).set_value(error);
    }
  };
  const LocalServers servers(options);
  const ps::Worker stuck = servers.connect();
  const ps::SparseTable table = servers.connect().sparse("counters");
  for (int step = 0; step < 3; ++step) {
    count_up(table, {1}).get();
  }
  CHECK_ERROR(std::optional(reports[0].get()), timeout, "counters", "only 2 of 3 `workers`");
  CHECK_ERROR(std::optional(reports[1].get()), timeout, "counters", "no push from 1 of 2 workers");
  count_up(stuck.sparse("counters"), {1}).get();
  CHECK_EQ(pulled(table, {1}), Floats{4});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
