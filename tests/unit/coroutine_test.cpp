#include "tests/support/check.hpp"
#include "tests/support/process.hpp"
#include "tests/support/queue.hpp"

#include <coroutine>
#include <future>
#include <stdexcept>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

Future<int> plus_one(Future<int> input) { co_return 1 + co_await input; }

Future<std::thread::id> thread_after(Future<void> first, Future<void> second) {
  co_await first;
  co_await second;
  co_return std::this_thread::get_id();
}

/// A minimal coroutine type of another library.
struct Foreign {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    // NOLINTBEGIN(readability-convert-member-functions-to-static)
    Foreign get_return_object() noexcept { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { CHECK(false); }
    // NOLINTEND(readability-convert-member-functions-to-static)
  };
};

/// A minimal awaitable of another library.
struct Pause : std::suspend_always {
  void await_suspend(std::coroutine_handle<> coroutine) const noexcept { *paused = coroutine; }
  std::coroutine_handle<>* paused;
};

BOOST_AUTO_TEST_SUITE(coroutines)

BOOST_AUTO_TEST_CASE(a_coroutine_starts_at_once_and_does_not_suspend_for_ready_futures) {
  auto sum = plus_one(plus_one(make_ready_future(1)));
  CHECK(sum.ready());
  CHECK_EQ(sum.get(), 3);
}

BOOST_AUTO_TEST_CASE(a_coroutine_resumes_without_a_waiter_and_not_inside_set_value) {
  Promise<void> promise;
  auto thread = thread_after(promise.get_future(), make_ready_future());
  promise.set_value();
  CHECK(thread.wait_for(no_timeout) && thread.get() != std::this_thread::get_id());
}

BOOST_AUTO_TEST_CASE(failures_are_thrown_into_and_out_of_a_coroutine) {
  const auto translate = [](Future<std::unique_ptr<int>> input) -> Future<std::unique_ptr<int>> {
    try {
      co_return co_await input;
    } catch (const Error& error) {
      throw std::domain_error(error.reason());
    }
  };
  CHECK_EQ(*translate(make_ready_future(std::make_unique<int>(4))).get(), 4);
  auto failed =
      translate(make_failed_future<std::unique_ptr<int>>({ErrorCode::system, "disk", "full"}));
  BOOST_CHECK_THROW(failed.get(), std::domain_error);
  CHECK_FAILS(plus_one(Future<int>()), invalid_argument, "empty");
}

BOOST_AUTO_TEST_CASE(parameters_are_destroyed_before_the_future_is_ready) {
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> watched = token;
  Promise<void> promise;
  auto done = [](std::shared_ptr<int> kept, Future<void> input) -> Future<void> {
    co_await input;
    ++*kept;
  }(std::move(token), promise.get_future());
  CHECK(!watched.expired());
  promise.set_value();
  CHECK(done.wait_for(no_timeout) && watched.expired());
}

BOOST_AUTO_TEST_CASE(cancelling_reaches_the_futures_awaited_now_and_later) {
  Promise<int> first;
  Promise<int> second;
  auto ignores_cancellation = [](Future<int> now, Future<int> later) -> Future<int> {
    try {
      co_await now;
    } catch (const Error& error) {
      CHECK(error.code() == ErrorCode::cancelled);
    }
    co_return co_await later;
  }(plus_one(first.get_future()), second.get_future());
  ignores_cancellation.cancel();
  CHECK_FAILS(ignores_cancellation, cancelled);
  CHECK(!first.set_value(1) && !second.set_value(2));
}

BOOST_AUTO_TEST_CASE(a_coroutine_stays_on_the_executor_of_via) {
  Queue queue;
  Promise<void> promise;
  auto thread = thread_after(make_ready_future().via(queue), promise.get_future());
  queue.take()();
  std::jthread([&] { promise.set_value(); }).join();
  CHECK(!thread.ready());
  queue.take()();
  CHECK(thread.ready() && thread.get() == std::this_thread::get_id());

  auto dropped = thread_after(make_ready_future().via(queue), make_ready_future());
  queue.take();
  CHECK_FAILS(dropped, broken_promise, "executor");
}

BOOST_AUTO_TEST_CASE(a_coroutine_that_waits_for_its_own_future_gets_an_error) {
  Promise<void> promise;
  Future<void> self;
  self = [](Future<void> start, const Future<void>* own) -> Future<void> {
    co_await start;
    own->wait();
  }(promise.get_future(), &self);
  promise.set_value();
  CHECK_FAILS(self, deadlock);
}

BOOST_AUTO_TEST_CASE(futures_mix_with_the_coroutines_of_other_libraries) {
  Promise<int> promise;
  std::promise<int> seen;
  [](Future<int> input, std::promise<int>* output) -> Foreign {
    output->set_value(co_await input + co_await make_ready_future(1));
  }(promise.get_future(), &seen);
  promise.set_value(41);
  CHECK_EQ(seen.get_future().get(), 42);

  const auto pausing = [](std::coroutine_handle<>* paused) -> Future<int> {
    const Pause pause{{}, paused};
    co_await pause;
    co_return 5;
  };
  std::coroutine_handle<> paused;
  auto resumed = pausing(&paused);
  paused.resume();
  CHECK_EQ(resumed.get(), 5);
  auto destroyed = pausing(&paused);
  paused.destroy();
  CHECK_FAILS(destroyed, broken_promise, "destroyed");
}

Future<int> add_up(Group world, int rounds) {
  int sum = 0;
  for (int round = 0; round < rounds; ++round) {
    sum += co_await plus_one(world.all_reduce(1));
  }
  co_return sum;
}

BOOST_AUTO_TEST_CASE(a_long_loop_of_operations_takes_no_memory_and_no_stack) {
  run_local(2, [](const Group& world) {
    CHECK_EQ(add_up(world, 1000).get(), 3000);
    world.barrier().get();
    const std::size_t before = heap_bytes();
    auto sum =
        add_up(world, 20'000).then([&](int value) { return std::pair(value, heap_bytes()); });
    const auto [value, after] = sum.get();
    CHECK(value == 60'000 && after < before + 500'000);
  });
}

Future<void> use_options(Group world, std::stop_token token, Executor executor) {
  const MessageStream stream = world.recv_stream(no_rank);
  const auto ignore = [](const Message&) {};
  for (int round = 0; round < 5; ++round) {
    co_await world.barrier({.timeout = 1h, .stop_token = token});
    co_await stream.for_each(ignore, {.executor = executor});
  }
}

BOOST_AUTO_TEST_CASE(options_can_be_written_inside_a_co_await) {
  const Runtime runtime = Runtime::launch();
  const std::stop_source source;
  auto held = std::make_shared<int>();
  const std::weak_ptr<int> watched = held;
  const Executor executor([held = std::move(held)](const Executor::Task& task) { task(); });
  use_options(runtime.world(), source.get_token(), executor).get();
  CHECK(!watched.expired() && source.get_token().stop_possible());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
