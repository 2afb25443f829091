// Draining and destroying a server, and shutting runtimes down, with calls in flight.

#include "tests/rpc/service.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(rpc_stopping)

ON_LISTENER_AND_GROUP(drain_waits_for_the_calls_in_flight) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  Future<Message> small_call = service.connect(0).call(hold);
  HeldCall first = held.take();
  Future<Message> large_call = service.connect(1).call(hold);
  HeldCall second = held.take();

  Future<void> ended = server.ended();
  Future<void> drained = server.drain();
  Future<void> drained_again = server.drain();
  first.reply.set_value(1);
  CHECK_EQ(small_call.get().value<int>(), 1);
  CHECK(!drained.wait_for(10ms) && !ended.ready() && !second.is_stopped());
  second.reply.set_value(numbers(many, 1));
  when_all(std::move(drained), std::move(drained_again), std::move(ended)).get();
  // Once `drain` has completed, the replies no longer need the server's process.
  service.server_runtime().shutdown();
  const Message reply = large_call.get();
  CHECK(std::ranges::equal(reply.part<int>(), numbers(many, 1)));
}

ON_LISTENER_AND_GROUP(an_idle_server_drains_at_once_and_again) {
  rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  CHECK(echoes(channel));
  server.drain().get();
  server.drain().get();
  server.ended().get();
  CHECK_EQ(server.statistics().total.succeeded, 1U);
  CHECK_FAILS(channel.call(echo, {}, {.timeout = 20ms}), timeout);
}

ON_LISTENER_AND_GROUP(waiting_requests_go_to_the_next_server_in_order) {
  HeldCalls held;
  rpc::Server server = service.serve({.max_in_flight_per_client = 1});
  held.attach(server);
  const rpc::Channel channel = service.connect();
  Future<Message> in_flight = channel.call(hold);
  HeldCall taken = held.take();
  std::vector<Future<Message>> waiting;
  const auto add_calls = [&] {
    for (const std::size_t count : {few, many, few}) {
      waiting.push_back(channel.call(hold, parts(waiting.size(), numbers(count, 0))));
    }
  };
  add_calls();
  AWAIT(service.server_runtime().counters().unmatched_messages > 0);
  Future<void> drained = server.drain();
  add_calls();
  CHECK(!drained.wait_for(10ms));
  taken.reply.set_value();
  when_all(std::move(in_flight), std::move(drained)).get();
  add_calls();
  CHECK_EQ(held.size(), 0U);

  rpc::Server next = service.serve();
  held.attach(next);
  for (std::size_t index = 0; index < waiting.size(); ++index) {
    HeldCall call = held.take();
    CHECK_EQ(call.request.value<std::size_t>(), index);
    call.reply.set_value(index);
    CHECK_EQ(waiting[index].get().value<std::size_t>(), index);
  }
  CHECK_EQ(channel.status().restarts, service.is_on_group() ? 0U : 1U);
}

ON_LISTENER_AND_GROUP(replacing_servers_under_load_fails_no_call) {
  SharedList<int> seen;
  std::atomic<bool> is_done = false;
  std::atomic<int> made = 0;
  const rpc::Channel channel = service.connect();
  const std::jthread client([&] {
    const std::vector<int> padding(many / 10);
    while (!is_done) {
      std::vector<Future<Message>> calls;
      calls.push_back(channel.call(custom, parts(made + 0)));
      calls.push_back(channel.call(custom, parts(made + 1, padding)));
      calls.push_back(channel.call(custom, parts(made + 2)));
      const auto error = error_of(when_all(std::move(calls)));
      report(!error, {__FILE__, __LINE__}, error ? error->what() : "");
      made += 3;
    }
    made = -made;
  });
  for (int round = 0; made >= 0; ++round) {
    rpc::Server server = service.serve({.max_in_flight_per_client = 2});
    server.on(custom, [&](const rpc::Request& request) { seen.add(request.value<int>()); });
    is_done = round >= 10;
    CHECK(becomes_true([&] { return server.statistics().total.succeeded >= 10 || made < 0; }));
    server.drain().get();
  }
  CHECK_EQ(seen.get(), numbers(static_cast<std::size_t>(-made), 0));
}

ON_LISTENER_AND_GROUP(a_drain_that_times_out_cancels_the_rest) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  Future<Message> call = service.connect().call(hold);
  const HeldCall taken = held.take();
  CHECK_FAILS(server.drain(10ms), timeout);
  AWAIT(taken.is_stopped());
  CHECK_OUTCOME(call, unknown);
  server.ended().get();
}

ON_LISTENER_AND_GROUP(a_handler_can_drain_its_server) {
  rpc::Server server = service.serve();
  server.on(custom, [&](const rpc::Request&) {
    static_cast<void>(server.drain());
    return rpc::Reply(1);
  });
  Future<Message> call = service.connect().call(custom);
  server.ended().get();
  CHECK_EQ(call.get().value<int>(), 1);
}

ON_LISTENER_AND_GROUP(cancelling_ended_stops_the_server) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  Future<Message> call = service.connect().call(hold);
  const HeldCall taken = held.take();
  const Future<void> ended = server.ended();
  ended.cancel();
  ended.wait();
  AWAIT(taken.is_stopped());
  CHECK_OUTCOME(call, unknown);
}

ON_LISTENER_AND_GROUP(the_destructor_waits_for_a_running_handler) {
  std::atomic<int> stage = 0;
  Future<Message> call;
  {
    rpc::Server server = service.serve();
    server.on(custom, [&](const rpc::Request& request) {
      stage = 1;
      CHECK(becomes_true([&] { return request.stop_token().stop_requested(); }));
      std::this_thread::sleep_for(20ms);
      stage = 2;
    });
    call = service.connect().call(custom);
    AWAIT(stage == 1);
  }
  CHECK_EQ(stage.load(), 2);
  CHECK_OUTCOME(call, unknown);
}

ON_LISTENER_AND_GROUP(the_destructor_waits_for_the_future_of_a_handler) {
  std::atomic<int> stage = 0;
  Promise<rpc::Reply> promise;
  promise.on_cancel([&] {
    std::this_thread::sleep_for(20ms);
    stage = 2;
    promise.set_error({ErrorCode::cancelled, "work", "stopped"});
  });
  const rpc::Channel channel = service.connect();
  Future<Message> in_flight;
  Future<Message> waiting;
  {
    rpc::Server server = service.serve({.max_in_flight_per_client = 1});
    server.on(custom, [&](const rpc::Request&) {
      stage = 1;
      return promise.get_future();
    });
    in_flight = channel.call(custom);
    waiting = channel.call(echo, parts(5));
    AWAIT(stage == 1);
  }
  CHECK_EQ(stage.load(), 2);
  CHECK_OUTCOME(in_flight, unknown);
  const rpc::Server next = service.serve();
  CHECK_EQ(waiting.get().value<int>(), 5);
}

ON_LISTENER_AND_GROUP(a_server_releases_its_handlers) {
  const auto captured = std::make_shared<int>();
  {
    rpc::Server server = service.serve({.on_disconnect = [captured](const rpc::Peer&) {}});
    server.on(custom, [captured](const rpc::Request&) {});
    service.connect().call(custom).get();
  }
  AWAIT(captured.use_count() == 1);
}

ON_LISTENER_AND_GROUP(the_servers_runtime_shuts_down_with_a_call_in_flight) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  Future<void> ended = server.ended();
  Future<Message> call = service.connect().call(hold);
  const HeldCall taken = held.take();
  service.server_runtime().shutdown();
  CHECK_FAILS(ended, shutdown);
  CHECK_OUTCOME(call, unknown);
  AWAIT(taken.is_stopped());
  CHECK_FAILS(server.ended(), shutdown);
  server.drain().wait();
  CHECK_EQ(server.statistics().total.unknown, 1U);
  CHECK_FAILS([&] { return service.serve(); }, shutdown);
}

ON_LISTENER_AND_GROUP(the_clients_runtime_shuts_down_with_a_call_in_flight) {
  HeldCalls held;
  SharedList<std::string> gone;
  rpc::Server server =
      service.serve({.on_disconnect = [&](const rpc::Peer& peer) { gone.add(peer.name); }});
  held.attach(server);
  for (const std::size_t client : {0U, 1U}) {
    const rpc::Channel channel = service.connect(client);
    Future<Message> call = channel.call(hold);
    const HeldCall taken = held.take();
    Runtime& runtime = service.client_runtime(client);
    client == 0 ? runtime.shutdown() : runtime.shutdown_as_failed();
    CHECK_CALL_FAILS(call, shutdown, unknown);
    CHECK_CALL_FAILS(channel.call(echo), shutdown, not_executed);
    CHECK_EQ(channel.statistics().total.pending, 0U);
    AWAIT(taken.is_stopped() && gone.get().size() == client + 1);
    CHECK_EQ(gone.get().back(), taken.request.peer().name);
  }
  CHECK(!server.ended().ready());
}

BOOST_AUTO_TEST_CASE(a_server_and_a_channel_may_outlive_their_runtimes) {
  for (const Where where : {Where::listener, Where::group}) {
    std::optional<Service> service(where);
    const rpc::Server server = service->serve();
    const rpc::Channel channel = service->connect();
    CHECK(echoes(channel));
    service.reset();
    CHECK_FAILS(server.ended(), shutdown);
    CHECK_CALL_FAILS(channel.call(echo), shutdown, not_executed);
  }
}

BOOST_AUTO_TEST_CASE(a_new_client_is_served_while_a_handler_of_a_departed_client_runs) {
  Service service(Where::listener);
  HeldCalls held;
  Promise<rpc::Reply> stubborn;
  stubborn.on_cancel([] {});
  std::atomic<bool> has_started = false;
  std::atomic<int> disconnects = 0;
  rpc::Server server = service.serve({.on_disconnect = [&](const rpc::Peer&) { ++disconnects; }});
  held.attach(server);
  server.on(custom, [&](const rpc::Request& /*request*/) {
    has_started = true;
    return stubborn.get_future();
  });
  Future<Message> abandoned = service.connect(0).call(custom);
  AWAIT(has_started.load());
  abandoned.cancel();
  CHECK_CALL_FAILS(std::move(abandoned), cancelled, unknown);
  AWAIT(disconnects == 1);

  // The server gives this client the departed client's peer id.
  const rpc::Channel channel = service.connect(1);
  Future<Message> call = channel.call(hold);
  const HeldCall taken = held.take();
  call.cancel();
  AWAIT(taken.is_stopped());
  stubborn.set_value();
  server.drain().get();
  const rpc::Server next = service.serve();
  CHECK(echoes(channel));
  CHECK_EQ(channel.status().restarts, 1U);
}

BOOST_AUTO_TEST_CASE(a_stopped_server_releases_a_client_whose_call_is_on_a_stalled_executor) {
  Service service(Where::listener);
  SharedList<Executor::Task> tasks;
  const Executor stalled([&](Executor::Task task) { tasks.add(std::move(task)); });
  std::optional<rpc::Server> server = service.serve({.executor = stalled});
  const rpc::Channel channel = service.connect();
  Future<Message> call = channel.call(echo);
  AWAIT(tasks.get().size() == 1);
  server.reset();
  CHECK_CALL_FAILS(std::move(call), peer_left, not_executed, "the server has stopped");
  const rpc::Server next = service.serve();
  CHECK(echoes(channel));
}

ON_LISTENER_AND_GROUP(the_destructor_waits_for_a_continuation_on_an_executor) {
  SharedList<Executor::Task> tasks;
  const Executor stalled([&](Executor::Task task) { tasks.add(std::move(task)); });
  std::atomic<bool> has_run = false;
  std::optional<rpc::Server> server = service.serve();
  server->on(custom, [&](const rpc::Request& /*request*/) {
    return make_ready_future().via(stalled).then([&] {
      has_run = true;
      return rpc::Reply();
    });
  });
  Future<Message> call = service.connect().call(custom);
  AWAIT(tasks.get().size() == 1);
  const std::jthread executor_thread([&] {
    call.wait();  // It fails when the destructor has begun.
    tasks.get().front()();
  });
  server.reset();
  CHECK(has_run.load());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
