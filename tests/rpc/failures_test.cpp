// Deadlines, cancellation, and what a failed call says of its outcome.

#include "tests/rpc/service.hpp"

#include <atomic>
#include <latch>
#include <stdexcept>
#include <stop_token>

namespace test {
namespace {

Future<rpc::Reply> sleep_for_ever(Timer timer, std::atomic<int>* stage) {  // NOLINT(*-value-param)
  *stage = 1;
  try {
    co_await timer.sleep_for(no_timeout);
  } catch (const Error& error) {
    *stage = error.code() == ErrorCode::cancelled ? 2 : -1;
    throw;
  }
  co_return rpc::Reply();
}

void await_no_backlog(Service& service, const rpc::Server& server) {
  AWAIT(server.statistics().total.pending == 0);
  for (const Runtime* runtime : {&service.server_runtime(), &service.client_runtime()}) {
    AWAIT(runtime->counters().unmatched_messages == 0);
    CHECK_EQ(runtime->counters().unmatched_bytes, 0U);
  }
}

BOOST_AUTO_TEST_SUITE(rpc_failures)

ON_LISTENER_AND_GROUP(the_caller_gets_the_error_of_the_handler) {
  rpc::Server server = service.serve();
  server.on(custom, [](const rpc::Request& request) -> Future<rpc::Reply> {
    switch (request.value<int>()) {
      case 0: throw Error(ErrorCode::invalid_argument, "lookup", "no such row");
      case 1: throw std::out_of_range("beyond the table");
      case 2: return make_failed_future<rpc::Reply>({ErrorCode::timeout, "disk", "too slow"});
      case 3: return make_failed_future<rpc::Reply>({ErrorCode::cancelled, "disk", "gave up"});
      case 4: throw std::runtime_error("long " + std::string(100'000, 'x'));
      case 5: return {};
      default: return Promise<rpc::Reply>().get_future();
    }
  });
  const rpc::Channel channel = service.connect();
  CHECK_CALL_FAILS(channel.call(custom, parts(0)), invalid_argument, handler_failed, "no such row");
  CHECK_CALL_FAILS(channel.call(custom, parts(1)), exception, handler_failed, "beyond the table");
  CHECK_CALL_FAILS(channel.call(custom, parts(2)), timeout, handler_failed, "too slow");
  CHECK_CALL_FAILS(channel.call(custom, parts(3)), cancelled, handler_failed, "gave up");
  CHECK_CALL_FAILS(channel.call(custom, parts(4)), exception, handler_failed, "long xxx");
  CHECK_CALL_FAILS(channel.call(custom, parts(5)), invalid_argument, handler_failed, "empty");
  CHECK_CALL_FAILS(channel.call(custom, parts(6)), broken_promise, handler_failed);
  CHECK_CALL_FAILS(channel.call(custom, parts(1.5)), mismatch, handler_failed, "f64");
  int reply = 0;
  CHECK_CALL_FAILS(channel.call_into(reply, custom, parts(0)), invalid_argument, handler_failed);
  CHECK(echoes(channel));
}

ON_LISTENER_AND_GROUP(the_outcome_of_a_nested_call_is_not_passed_on) {
  rpc::Server server = service.serve();
  server.on(custom, [backend = service.connect(1)](const rpc::Request&) {
    return backend.call(echo, {}, {.timeout = -1s}).then([] { return rpc::Reply(); });
  });
  CHECK_CALL_FAILS(service.connect().call(custom), timeout, handler_failed);
}

ON_LISTENER_AND_GROUP(a_reply_that_cannot_be_sent_fails_its_call) {
  rpc::Server server = service.serve();
  server.on(custom, [](const rpc::Request&) {
    rpc::Reply reply;
    for (int index = 0; index < 257; ++index) {
      reply.add(index);
    }
    return reply;
  });
  const rpc::Channel channel = service.connect();
  CHECK_CALL_FAILS(channel.call(custom), invalid_argument, handler_failed, "256");
  CHECK(echoes(channel));
}

ON_LISTENER_AND_GROUP(a_reply_that_does_not_fit_fails_call_into) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  for (const std::size_t count : {few, many}) {
    const std::vector<int> sent(count);
    std::vector<int> shorter(count - 1);
    std::vector<float> floats(count);
    std::vector<int> longer(count + 1);
    CHECK_CALL_FAILS(channel.call_into(shorter, echo, parts(sent)), mismatch, unknown);
    CHECK_CALL_FAILS(channel.call_into(floats, echo, parts(sent)), mismatch, unknown, "f32", "i32");
    CHECK_CALL_FAILS(channel.call_into(longer, echo, parts(sent, 1)), mismatch, unknown, "parts");
  }
  CHECK(echoes(channel));
  await_no_backlog(service, server);
}

ON_LISTENER_AND_GROUP(an_unknown_method_is_named) {
  const rpc::Server server = service.serve();
  const Future<void> ended = server.ended();
  const rpc::Channel channel = service.connect();
  for (const std::size_t count : {few, many}) {
    CHECK_CALL_FAILS(channel.call(rpc::Method{4711}, parts(numbers(count, 0))), unsupported,
                     not_executed, "4711");
  }
  CHECK(echoes(channel));
}

BOOST_AUTO_TEST_CASE(an_unknown_method_fails_even_if_nobody_waits_for_the_end) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  CHECK_CALL_FAILS(service.connect().call(custom), unsupported, not_executed);
}

ON_LISTENER_AND_GROUP(a_request_above_the_limit_is_refused) {
  for (const std::size_t count : {std::size_t{100}, many}) {
    const rpc::Server server = service.serve({.max_request_bytes = count * sizeof(int)});
    const rpc::Channel channel = service.connect();
    CHECK(echoes(channel, count));
    CHECK_CALL_FAILS(channel.call(echo, parts(numbers(count, 0), 'x')), resource_exhausted,
                     not_executed, "max_request_bytes");
    CHECK(echoes(channel));
    await_no_backlog(service, server);
  }
}

ON_LISTENER_AND_GROUP(a_call_that_is_over_before_it_starts_is_not_executed) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  const rpc::Channel channel = service.connect();
  CHECK(echoes(channel));
  std::stop_source stop;  // NOLINT(misc-const-correctness)
  stop.request_stop();
  CHECK_CALL_FAILS(channel.call(hold, {}, {.stop_token = stop.get_token()}), cancelled,
                   not_executed);
  CHECK_CALL_FAILS(channel.call(hold, {}, {.deadline = TimePoint::clock::now() - 1s}), timeout,
                   not_executed);
  CHECK(echoes(channel));
  CHECK_EQ(held.size(), 0U);
  CHECK_EQ(channel.statistics().total.not_executed, 2U);
}

ON_LISTENER_AND_GROUP(the_handler_sees_the_deadline) {
  rpc::Server server = service.serve();
  server.on(custom, [](const rpc::Request& request) { return rpc::Reply(request.deadline()); });
  const rpc::Channel channel = service.connect();
  const auto check_deadline = [&](const CallOptions& options, std::chrono::seconds length) {
    const TimePoint before = TimePoint::clock::now();
    const auto seen = channel.call(custom, {}, options).get().value<TimePoint>();
    CHECK(before + length - 1s <= seen && seen <= TimePoint::clock::now() + length + 1s);
  };
  check_deadline({}, wait_limit);
  check_deadline({.timeout = 1h}, 1h);
  check_deadline({.timeout = 24h * 400}, 24h * 400);
  CHECK(channel.call(custom, {}, {.timeout = no_timeout}).get().value<TimePoint>() ==
        TimePoint::max());
}

ON_LISTENER_AND_GROUP(time_in_the_queue_does_not_extend_the_deadline) {
  HeldCalls held;
  rpc::Server server = service.serve({.max_in_flight_per_client = 1});
  held.attach(server);
  const rpc::Channel channel = service.connect();
  Future<Message> first = channel.call(hold);
  HeldCall blocking = held.take();
  const TimePoint deadline = TimePoint::clock::now() + 1h;
  Future<Message> second = channel.call(hold, {}, {.deadline = deadline});
  AWAIT(service.server_runtime().counters().unmatched_messages == 1);
  // The handler's deadline may be later by the time that the request took to arrive.
  const auto transit = TimePoint::clock::now() + 1h - deadline;
  CHECK(!second.wait_for(100ms));
  blocking.reply.set_value();
  CHECK(held.take().request.deadline() <= deadline + transit + 20ms);
  first.get();
  CHECK_CALL_FAILS(second, broken_promise, handler_failed);
}

ON_LISTENER_AND_GROUP(a_deadline_ends_the_call_and_stops_the_handler) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  const rpc::Channel channel = service.connect();
  // On a busy machine, a short timeout may pass before the handler starts.
  for (auto timeout = 20ms;; timeout *= 4) {
    const TimePoint start = TimePoint::clock::now();
    Future<Message> call = channel.call(hold, {}, {.timeout = timeout});
    if (auto taken = held.take_unless([&] { return call.ready(); })) {
      CHECK_CALL_FAILS(call, timeout, unknown);
      CHECK(TimePoint::clock::now() >= start + timeout - 10ms);
      AWAIT(taken->is_stopped());
      break;
    }
    CHECK_FAILS(call, timeout);
  }
  await_no_backlog(service, server);
}

ON_LISTENER_AND_GROUP(cancellation_reaches_the_handler) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  const rpc::Channel channel = service.connect();
  Future<Message> bystander = channel.call(hold);
  HeldCall untouched = held.take();
  for (const bool by_token : {false, true}) {
    std::stop_source stop;  // NOLINT(misc-const-correctness)
    Future<Message> call = channel.call(hold, {}, {.stop_token = stop.get_token()});
    const HeldCall taken = held.take();
    CHECK(!taken.is_stopped());
    by_token ? static_cast<void>(stop.request_stop()) : call.cancel();
    CHECK_CALL_FAILS(call, cancelled, unknown);
    AWAIT(taken.is_stopped());
  }
  CHECK(!untouched.is_stopped());
  untouched.reply.set_value(1);
  CHECK_EQ(bystander.get().value<int>(), 1);
}

ON_LISTENER_AND_GROUP(cancellation_ends_a_coroutine_handler) {
  std::atomic<int> stage = 0;
  rpc::Server server = service.serve();
  server.on(custom, [&, timer = service.server_runtime().timer()](const rpc::Request&) {
    return sleep_for_ever(timer, &stage);
  });
  const rpc::Channel channel = service.connect();
  Future<Message> call = channel.call(custom);
  AWAIT(stage == 1);
  call.cancel();
  CHECK_CALL_FAILS(call, cancelled, unknown);
  AWAIT(stage == 2);
}

ON_LISTENER_AND_GROUP(a_handler_that_blocks_sees_the_stop_request) {
  std::atomic<int> stage = 0;
  rpc::Server server = service.serve();
  server.on(custom, [&](const rpc::Request& request) {
    stage = 1;
    stage = becomes_true([&] { return request.stop_token().stop_requested(); }) ? 2 : -1;
  });
  const rpc::Channel channel = service.connect();
  Future<Message> call = channel.call(custom);
  AWAIT(stage == 1);
  call.cancel();
  CHECK_CALL_FAILS(call, cancelled, unknown);
  CHECK(echoes(channel));
  CHECK_EQ(stage.load(), 2);
}

ON_LISTENER_AND_GROUP(a_request_that_ends_behind_the_clients_limit_is_dropped) {
  HeldCalls held;
  rpc::Server server = service.serve({.max_in_flight_per_client = 1});
  held.attach(server);
  const rpc::Channel channel = service.connect();
  Future<Message> first = channel.call(hold);
  const HeldCall blocking = held.take();
  for (const std::size_t count : {few, many}) {
    CHECK_FAILS(channel.call(hold, parts(numbers(count, 0)), {.timeout = 10ms}), timeout);
    Future<Message> waiting = channel.call(hold, parts(numbers(count, 0)));
    CHECK(!waiting.wait_for(5ms));
    waiting.cancel();
    CHECK_FAILS(waiting, cancelled);
  }
  first.cancel();
  CHECK(echoes(channel));
  CHECK_EQ(held.size(), 0U);
  await_no_backlog(service, server);
}

ON_LISTENER_AND_GROUP(a_request_that_expires_behind_a_slow_handler_is_dropped) {
  HeldCalls held;
  std::latch released(1);
  rpc::Server server = service.serve();
  held.attach(server);
  server.on(custom, [&](const rpc::Request&) { released.wait(); });
  const rpc::Channel channel = service.connect();
  Future<Message> slow = channel.call(custom);
  CHECK(becomes_true([&] { return server.statistics().by_method[custom].pending == 1; }));
  CHECK_FAILS(channel.call(hold, {}, {.timeout = 20ms}), timeout);
  Future<Message> last = channel.call(echo);
  CHECK(becomes_true([&] { return server.statistics().by_method[echo].pending == 1; }));
  released.count_down();
  when_all(std::move(slow), std::move(last)).get();
  CHECK_EQ(held.size(), 0U);
  CHECK_EQ(server.statistics().total.unknown, 0U);
}

ON_LISTENER_AND_GROUP(late_replies_fill_no_backlog_and_touch_no_buffer) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  const rpc::Channel channel = service.connect();
  for (int round = 0; round < 100; ++round) {
    const std::size_t count = round % 5 == 0 ? many / 4 : few;
    std::vector<int> reply(count);
    Future<Status> call = channel.call_into(reply, hold);
    HeldCall taken = held.take();
    rpc::Reply late(std::vector(count, 1));
    // The reply and the cancellation cross, in either order.
    if (round % 2 == 0) {
      call.cancel();
    }
    taken.reply.set_value(std::move(late));
    call.cancel();
    if (const auto error = error_of(call)) {
      CHECK_ERROR(check_outcome(error, CallOutcome::unknown, {__FILE__, __LINE__}), cancelled);
    } else {
      CHECK(reply == std::vector(count, 1));
    }
    reply.assign(count, 2);
    CHECK(echoes(channel));
    CHECK(reply == std::vector(count, 2));
  }
  await_no_backlog(service, server);
}

ON_LISTENER_AND_GROUP(a_call_that_says_it_was_not_executed_never_runs) {
  constexpr int call_count = 400;
  SharedList<int> seen;
  rpc::Server server = service.serve({.max_in_flight_per_client = 2});
  server.on(custom, [&](const rpc::Request& request) { seen.add(request.value<int>()); });
  const rpc::Channel channel = service.connect();
  CHECK(echoes(channel));
  const std::vector<int> padding(many / 10);
  std::vector<Future<Message>> calls;
  for (int index = 0; index < call_count; ++index) {
    calls.push_back(channel.call(custom, index % 3 == 0 ? parts(+index, padding) : parts(+index),
                                 {.timeout = (index % 50) * 20us}));
    if (index % 7 == 0) {
      calls.back().cancel();
    } else if (index % 4 == 0) {
      calls.back().wait();
    }
  }
  for (const Future<Message>& call : calls) {
    call.wait();
  }
  CHECK(echoes(channel));
  await_no_backlog(service, server);
  const std::vector<int> executed = seen.get();
  for (int index = 0; Future<Message> & call : calls) {
    const auto runs = std::ranges::count(executed, index++);
    const auto error = error_of(call);
    CHECK(!error ? runs == 1 : runs <= (error->outcome() == CallOutcome::unknown ? 1 : 0));
  }
}

BOOST_AUTO_TEST_CASE(aborting_the_group_ends_its_server_and_its_calls) {
  Service service(Where::group);
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  const rpc::Channel channel = service.connect();
  Future<Message> call = channel.call(hold);
  const HeldCall taken = held.take();
  service.client_runtime(1).world().abort("enough");
  CHECK_CALL_FAILS(call, aborted, unknown, "enough");
  CHECK_FAILS(server.ended(), aborted, "enough");
  AWAIT(taken.is_stopped());
  CHECK_CALL_FAILS(channel.call(echo), aborted, not_executed, "enough");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
