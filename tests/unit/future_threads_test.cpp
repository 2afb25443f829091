#include "tests/support/check.hpp"
#include "tests/support/queue.hpp"

#include <functional>
#include <future>
#include <latch>
#include <mutex>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

std::thread::id this_thread() { return std::this_thread::get_id(); }

BOOST_AUTO_TEST_SUITE(future_threads)

BOOST_AUTO_TEST_CASE(a_continuation_runs_neither_in_then_nor_in_set_value) {
  Promise<void> promise;
  auto before = promise.get_future().then(this_thread);
  auto after = make_ready_future().then(this_thread);
  promise.set_value();
  CHECK(before.wait_for(no_timeout) && after.wait_for(no_timeout));
  CHECK(before.get() != this_thread());
  CHECK(after.get() != this_thread());
}

BOOST_AUTO_TEST_CASE(a_thread_that_waits_runs_its_chain) {
  // No event says that the wait has begun, so the setter's delay doubles until the wait is first.
  bool ran_here = false;
  for (auto delay = 1ms; !ran_here && delay < 10s; delay *= 2) {
    Promise<void> promise;
    auto chain = promise.get_future().then([] { return make_ready_future(); }).then(this_thread);
    const std::jthread setter([&] {
      std::this_thread::sleep_for(delay);
      promise.set_value();
    });
    ran_here = chain.get() == this_thread();
  }
  CHECK(ran_here);
}

BOOST_AUTO_TEST_CASE(a_continuation_may_wait_for_one_that_is_queued_behind_it) {
  Promise<int> promise;
  auto waits =
      make_ready_future().then([future = promise.get_future()]() mutable { return future.get(); });
  auto sets = make_ready_future().then([&] { return promise.set_value(5); });
  CHECK_EQ(std::get<0>(when_all(std::move(waits), std::move(sets)).get()), 5);
}

BOOST_AUTO_TEST_CASE(continuations_that_block_by_other_means_hold_up_no_others) {
  std::latch all_running(4);
  std::vector<Future<void>> futures(4);
  for (auto& future : futures) {
    future = make_ready_future().then([&] { all_running.arrive_and_wait(); });
  }
  CHECK(when_all(std::move(futures)).result().ok());
}

BOOST_AUTO_TEST_CASE(a_continuation_that_waits_for_its_own_result_gets_an_error) {
  Promise<void> start;
  Future<void> end;
  end = start.get_future().then([&] { end.wait(); }).then([] {});
  start.set_value();
  CHECK_FAILS(end, deadlock, "until it returns");
}

BOOST_AUTO_TEST_CASE(continuations_that_wait_for_each_other_get_an_error) {
  Promise<void> start;
  auto started = start.get_future();
  Future<void> first;
  Future<void> second;
  first = started.then([&] { second.wait(); });
  second = started.then([&] { first.wait(); });
  start.set_value();
  CHECK(first.wait_for(no_timeout) && second.wait_for(no_timeout));
  CHECK_FAILS(first.result().ok() ? second : first, deadlock, "until it returns");
}

BOOST_AUTO_TEST_CASE(too_many_blocked_continuations_get_an_error) {
  Promise<void> release;
  const auto released = release.get_future();
  std::vector<Future<void>> futures(300);
  for (auto& future : futures) {
    future = make_ready_future().then([&] { released.wait(); });
  }
  auto first = when_any(std::move(futures));
  CHECK(first.wait_for(no_timeout));
  auto [index, all] = first.get();
  CHECK_FAILS(all[index], deadlock, "blocked already");
  release.set_value();
  when_all(std::move(all)).wait();
}

BOOST_AUTO_TEST_CASE(via_runs_the_rest_of_the_chain_on_the_executor) {
  Queue queue;
  auto chain = make_ready_future().via(queue).then(this_thread).then([](std::thread::id first) {
    return std::pair(first, this_thread());
  });
  const std::jthread worker([&] {
    queue.take()();
    queue.take()();
  });
  CHECK(chain.get() == std::pair(worker.get_id(), worker.get_id()));
}

BOOST_AUTO_TEST_CASE(via_takes_a_handle_or_a_function) {
  struct Handle {
    void execute(std::function<void()> task) const { queue->execute(std::move(task)); }
    Queue* queue;
  };
  Queue queue;
  auto by_handle = make_ready_future().via(Handle{&queue}).then(this_thread);
  auto by_function =
      make_ready_future().via([&](auto task) { queue.execute(std::move(task)); }).then(this_thread);
  queue.take()();
  queue.take()();
  CHECK(by_handle.get() == this_thread() && by_function.get() == this_thread());
}

BOOST_AUTO_TEST_CASE(an_inline_executor_does_not_run_a_task_inside_another_call) {
  Promise<void> promise;
  auto future = promise.get_future().via([](const auto& task) { task(); }).then(this_thread);
  promise.set_value();
  CHECK(future.get() != this_thread());
}

BOOST_AUTO_TEST_CASE(an_executor_that_drops_a_task_or_throws_fails_its_future) {
  CHECK_FAILS(make_ready_future().via([](const auto&) {}).then([] {}), broken_promise, "executor");
  const auto full = [](const auto&) { throw std::length_error("full"); };
  CHECK_FAILS(make_ready_future().via(full).then([] {}), broken_promise, "executor");
}

BOOST_AUTO_TEST_CASE(blocking_an_executor_on_its_own_work_is_an_error) {
  Queue queue;
  Future<void> inner;
  auto outer = make_ready_future().via(queue).then([&] {
    CHECK_EQ(make_ready_future().then([] { return 1; }).get(), 1);
    inner = make_ready_future().via(queue).then([] {});
    inner.wait();
  });
  queue.take()();
  CHECK_FAILS(outer, deadlock, "executor");
  queue.take()();
  CHECK(inner.result().ok());
}

BOOST_AUTO_TEST_CASE(blocking_an_executor_through_a_completion_thread_is_an_error) {
  Queue queue;
  Future<void> inner;
  Future<void> middle;
  auto outer = make_ready_future().via(queue).then([&] {
    middle = make_ready_future().then([&] {
      inner = make_ready_future().via(queue).then([] {});
      inner.wait();
    });
    CHECK(middle.wait_for(no_timeout));
    middle.get();
  });
  queue.take()();
  CHECK_FAILS(outer, deadlock, "executor");
  queue.take()();
  CHECK(middle.wait_for(no_timeout));
}

BOOST_AUTO_TEST_CASE(a_refused_wait_leaves_no_operation_on_its_buffers) {
  const Runtime runtime = Runtime::launch();
  Queue queue;
  int value = 0;
  auto outer = make_ready_future().via(queue).then([&] {
    auto receive = runtime.world().recv(value, 0);
    Promise<void> never;
    CHECK_FAILS(when_all(receive.then([] {}), never.get_future()), deadlock);
    CHECK(receive.ready());
  });
  queue.take()();
  outer.get();
}

BOOST_AUTO_TEST_CASE(setting_cancelling_and_waiting_may_race) {
  for (int round = 0; round < 300; ++round) {
    Promise<int> promise;
    auto chain = promise.get_future().then([](int value) { return make_ready_future(value); });
    auto set = std::async(std::launch::async, [&] { return promise.set_value(round); });
    const std::jthread canceller([&] { chain.cancel(); });
    const Result<int> result = chain.result();
    CHECK(set.get() ? result.value() == round : result.error().code() == ErrorCode::cancelled);
  }
}

BOOST_AUTO_TEST_CASE(timed_waits_and_new_continuations_may_race_with_completion) {
  for (int round = 0; round < 1000; ++round) {
    Promise<int> promise;
    auto future = promise.get_future();
    const std::jthread poller([&] {
      while (!future.wait_for(0s)) {
      }
    });
    const std::jthread setter([&] { promise.set_value(round); });
    CHECK_EQ(future.then([](int value) { return value; }).get(), round);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
