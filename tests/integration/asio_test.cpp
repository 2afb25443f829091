// Compiled once for standalone Asio, and once for Boost.Asio.

#include <antiphon/asio.hpp>

#include "tests/support/check.hpp"

#if ANTIPHON_BOOST_ASIO
#include <boost/asio.hpp>
#if __has_include(<boost/asio/experimental/awaitable_operators.hpp>)
#include <boost/asio/experimental/awaitable_operators.hpp>
#endif
#else
#include <asio.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#endif

#include <future>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)
namespace net = ANTIPHON_ASIO_NAMESPACE;

/// A job of one rank, which sends messages to itself.
struct Alone {
  Runtime runtime = Runtime::launch();
  Group world = runtime.world();
  net::io_context io;

  /// Returns once the loop has seen all earlier calls, and no receive is pending.
  void check_that_nothing_is_pending() const {
    world.barrier().get();
    CHECK(std::ranges::none_of(runtime.flight_record(), &OperationRecord::pending));
  }
};

void rethrow(const std::exception_ptr& failure) {
  if (failure) {
    std::rethrow_exception(failure);
  }
}

BOOST_FIXTURE_TEST_SUITE(ANTIPHON_ASIO_FLAVOUR, Alone)

BOOST_AUTO_TEST_CASE(a_handler_runs_on_its_executor_and_never_inside_the_call) {
  auto strand = net::make_strand(io);
  std::vector<int> order;
  net::post(strand, [&] {
    async_get(make_ready_future(2),
              net::bind_executor(strand, [&](const std::exception_ptr& failure, int value) {
                CHECK(!failure && strand.running_in_this_thread());
                order.push_back(value);
              }));
    order.push_back(1);
  });
  io.run();
  CHECK_EQ(order, std::vector{1, 2});
}

BOOST_AUTO_TEST_CASE(a_pending_future_is_work_for_the_context) {
  Status status;
  int received = 0;
  async_get(io.get_executor(), world.recv(received, 0, Tag{3}),
            [&, only_moves = std::make_unique<int>()](const std::exception_ptr&, Status value) {
              status = value;
            });
  io.poll();
  CHECK(!io.stopped());
  const std::jthread sender([this] { world.send(7, 0, Tag{3}).get(); });
  io.run();
  CHECK(received == 7 && status.tag == Tag{3});
}

BOOST_AUTO_TEST_CASE(use_future_gives_values_and_failures) {
  CHECK_EQ(async_get(world.all_reduce(5), net::use_future).get(), 5);
  async_get(world.barrier(), net::use_future).get();
  CHECK_EQ(async_get(world.duplicate(), net::use_future).get()->size(), 1);
  CHECK_FAILS(async_get(world.broadcast(1, 9), net::use_future), invalid_argument, "root");
}

BOOST_AUTO_TEST_CASE(via_runs_on_the_executor_and_counts_as_work_until_then) {
  const auto check = [&](const auto& executor) {
    Promise<void> promise;
    auto thread =
        promise.get_future().via(executor).then([] { return std::this_thread::get_id(); });
    io.restart();
    io.poll();
    CHECK(!io.stopped());
    const std::jthread setter([&] { promise.set_value(); });
    io.run();
    CHECK(thread.get() == std::this_thread::get_id());
  };
  check(io.get_executor());
  check(net::make_strand(io));
  check(net::any_io_executor(io.get_executor()));
}

BOOST_AUTO_TEST_CASE(destroying_the_context_ends_its_pending_operations) {
  auto buffer = std::make_shared<int>(0);
  const std::weak_ptr<int> watched = buffer;
  Promise<void> promise;
  Future<void> chain;
  {
    net::io_context doomed;
    auto received = world.recv(*buffer, 0);
    async_get(doomed.get_executor(), std::move(received),
              [owned = std::move(buffer)](const std::exception_ptr&, Status) { CHECK(false); });
    chain = promise.get_future().via(doomed.get_executor()).then([] { CHECK(false); });
  }
  CHECK(watched.expired());
  promise.set_value();
  CHECK_FAILS(chain, broken_promise, "executor");
  check_that_nothing_is_pending();
}

BOOST_AUTO_TEST_CASE(a_stream_may_outlive_the_strand_that_it_is_served_on) {
  const MessageStream stream = world.recv_stream(0);
  Future<void> served;
  {
    net::io_context doomed;
    served = stream.for_each([](const Message&) { CHECK(false); },
                             {.executor = net::make_strand(doomed)});
    doomed.poll();
  }
  world.send(4, 0).get();
  CHECK_FAILS(served, broken_promise, "executor");
  CHECK_EQ(world.recv(0, 0).get().data, 4);
}

#if ANTIPHON_BOOST_ASIO \
    ? __has_include(    \
          <boost/asio/any_completion_handler.hpp>) : __has_include(<asio/any_completion_handler.hpp>)
BOOST_AUTO_TEST_CASE(a_handler_may_have_its_type_erased) {
  int got = 0;
  net::any_completion_handler<void(std::exception_ptr, int)> handler =
      net::bind_executor(io, [&](const std::exception_ptr&, int value) {
        got = io.get_executor().running_in_this_thread() ? value : -1;
      });
  async_get(make_ready_future(3), std::move(handler));
  io.run();
  CHECK_EQ(got, 3);
}
#endif

BOOST_AUTO_TEST_CASE(a_message_outlives_a_context_that_never_ran_its_handler) {
  {
    net::io_context doomed;
    world.send(4, 0).get();
    async_get(doomed.get_executor(), world.recv_message(0),
              [](const std::exception_ptr&, const Message&) {});
  }
  CHECK_EQ(world.recv(0, 0).get().data, 4);
}

#ifdef ANTIPHON_ASIO_HAS_CO_AWAIT

net::awaitable<void> use_every_kind_of_value(Group world) {
  const auto thread = std::this_thread::get_id();
  co_await async_get(world.send(42, 0), net::use_awaitable);
  const Message message = co_await async_get(world.recv_message(any_source));
  CHECK(message.value<int>() == 42 && thread == std::this_thread::get_id());
  const std::optional<Group> copy = co_await async_get(world.duplicate());
  co_await async_get(copy->broadcast(1, 9));
}

BOOST_AUTO_TEST_CASE(use_awaitable_gives_values_and_throws_failures) {
  net::co_spawn(io, use_every_kind_of_value(world), rethrow);
  CHECK_FAILS([&] { io.run(); }, invalid_argument, "root");
}

BOOST_AUTO_TEST_CASE(an_operation_that_is_never_started_is_cancelled) {
  int data = 0;
  static_cast<void>(async_get(world.recv(data, 0)));
  check_that_nothing_is_pending();
}

#endif

#ifdef ANTIPHON_ASIO_HAS_CANCELLATION

/// Emits a cancellation of `type` before the handler of `future` has run. Returns the handler's
/// error.
template <class T>
std::exception_ptr outcome_after(net::cancellation_type type, Future<T> future,
                                 net::io_context& io) {
  net::cancellation_signal signal;
  std::exception_ptr outcome;
  async_get(io.get_executor(), std::move(future),
            net::bind_cancellation_slot(signal.slot(), [&](const std::exception_ptr& failure,
                                                           auto&&...) { outcome = failure; }));
  signal.emit(type);
  io.restart();
  io.run();
  CHECK(!signal.slot().has_handler());
  return outcome;
}

BOOST_AUTO_TEST_CASE(a_slot_cancels_a_receive_by_any_type_and_the_rest_by_terminal_alone) {
  using enum net::cancellation_type;
  CHECK_FAILS([&] { rethrow(outcome_after(total, world.recv(0, 0), io)); }, cancelled);
  Promise<void> promise;
  CHECK_FAILS([&] { rethrow(outcome_after(terminal, promise.get_future(), io)); }, cancelled);
  Promise<void> other;
  net::post(io, [&] { other.set_value(); });
  CHECK(!outcome_after(total, other.get_future(), io));
}

BOOST_AUTO_TEST_CASE(a_receive_that_is_cancelled_after_it_has_completed_gives_its_message_back) {
  for (const std::size_t count : {3U, 70'001U}) {
    std::vector<int> buffer(2 * (count + 2));
    auto sent = when_all(world.send(numbers(count, 1), 0, Tag{5}));
    auto later = world.send(9, 0, Tag{6});
    const auto undo = [&](auto future) {
      future.wait();
      CHECK_FAILS(
          [&] { rethrow(outcome_after(net::cancellation_type::terminal, std::move(future), io)); },
          cancelled);
    };
    undo(world.recv(buffer, any_source, any_tag));
    undo(world.recv(strided(buffer.data(), count + 1, 2), 0, any_tag));
    undo(world.recv(std::vector<int>(count + 1), 0, Tag{5}));
    undo(world.recv_message(0, any_tag));
    undo(world.recv_stream(any_source, any_tag).next());
    const auto received = world.recv(std::vector<int>(count), 0, any_tag).get();
    CHECK(received.tag == Tag{5} && received.data == numbers(count, 1));
    CHECK_EQ(world.recv(0, 0, any_tag).get().data, 9);
    CHECK_EQ(runtime.counters().unmatched_messages, 0U);
  }
}

net::awaitable<void> receive_against_a_timer(Group world, int count, net::steady_timer timer) {
  using namespace net::experimental::awaitable_operators;  // NOLINT(google-build-using-namespace)
  for (int expected = 0, tries = 0; expected < count; ++tries) {
    int number = -1;
    timer.expires_after(20us * (tries % 8));
    // Either operand may start first, and the timer may expire before the other has started.
    if (tries % 3 == 0) {
      const auto first = co_await (timer.async_wait(net::use_awaitable) ||
                                   async_get(world.recv(number, any_source)));
      number = first.index() == 1 ? number : -1;
    } else {
      const auto first =
          co_await (async_get(world.recv(0, any_source)) || timer.async_wait(net::use_awaitable));
      number = first.index() == 0 ? std::get<0>(first).data : -1;
    }
    if (number >= 0) {
      CHECK_EQ(number, expected);
      expected = number + 1;
    }
  }
}

/// What `timer.async_wait(as_tuple(use_awaitable))` gives, whose header differs between versions.
net::awaitable<std::tuple<std::error_code>> wait_as_tuple(net::steady_timer& timer) {
  co_await timer.async_wait(net::use_awaitable);
  co_return std::tuple<std::error_code>();
}

net::awaitable<void> decode_against_a_timer(Group world, int count, net::steady_timer timer) {
  using namespace net::experimental::awaitable_operators;  // NOLINT(google-build-using-namespace)
  int decoded = 0;
  const auto decode = [&decoded](const Message& message) {
    std::this_thread::sleep_for(30us);
    ++decoded;
    return message.value<int>();
  };
  for (int expected = 0, tries = 0; expected < count; ++tries) {
    Future<int> chain = world.recv_message(any_source).then(decode);
    int number = -1;
    timer.expires_after(20us * (tries % 8));
    if (tries % 3 == 0) {
      const auto first = co_await (timer.async_wait(net::use_awaitable) ||
                                   async_get(std::move(chain), net::use_awaitable));
      number = first.index() == 1 ? std::get<1>(first) : -1;
    } else if (tries % 3 == 1) {
      const auto first = co_await (async_get(std::move(chain)) || wait_as_tuple(timer));
      number = first.index() == 0 ? std::get<0>(first) : -1;
    } else {
      co_await (async_get(chain) || timer.async_wait(net::use_awaitable));
      const Result<int> result = chain.result();
      number = result ? result.value() : -1;
    }
    if (number >= 0) {
      CHECK_EQ(number, expected);
      expected = number + 1;
    }
  }
  CHECK_EQ(decoded, count);
}

BOOST_AUTO_TEST_CASE(a_race_with_a_timer_loses_no_message) {
  for (const auto receive : {receive_against_a_timer, decode_against_a_timer}) {
    run_local(2, [receive](const Group& pair) {
      constexpr int count = 2000;
      if (pair.rank() == 0) {
        net::io_context own;
        net::co_spawn(own, receive(pair, count, net::steady_timer(own)), rethrow);
        own.run();
      }
      for (int number = 0; pair.rank() == 1 && number < count; ++number) {
        pair.send(number, 0).get();
        std::this_thread::sleep_for(1us * (number % 100));
      }
    });
  }
}

BOOST_AUTO_TEST_CASE(a_continuation_that_has_not_started_leaves_its_message_receivable) {
  world.send(4, 0).get();
  auto received = world.recv_message(0);
  received.wait();
  auto chain = received.via(io.get_executor()).then([] { CHECK(false); }).then([] { return 1; });
  CHECK_FAILS(
      [&] { rethrow(outcome_after(net::cancellation_type::terminal, std::move(chain), io)); },
      cancelled);
  CHECK_EQ(world.recv(0, 0).get().data, 4);
}

net::awaitable<void> fail_against_a_timer(Group world, net::steady_timer timer) {
  using namespace net::experimental::awaitable_operators;  // NOLINT(google-build-using-namespace)
  co_await (async_get(world.recv_message(7)) || timer.async_wait(net::use_awaitable));
}

BOOST_AUTO_TEST_CASE(a_failure_in_a_race_with_a_timer_does_not_look_like_a_timeout) {
  for (const auto limit : {0h, 1h}) {
    net::co_spawn(io, fail_against_a_timer(world, net::steady_timer(io, limit)), rethrow);
    io.restart();
    CHECK_FAILS([&] { io.run(); }, invalid_argument, "`from` is 7");
  }
}

#endif

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
