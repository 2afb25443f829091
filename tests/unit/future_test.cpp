#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr int million = 1'000'000;
/// Too long for any stack. The sanitizers' frames are larger, and a million would take a minute.
constexpr int long_chain_length = ANTIPHON_SANITIZED != 0 ? million / 10 : million;

Error timeout_error() { return {ErrorCode::timeout, "test", "too slow", {3}}; }

/// Attaches a long chain of continuations to `future`.
Future<int> long_chain(Future<int> future) {
  for (int step = 0; step < long_chain_length; ++step) {
    future = future.then([](int value) { return value + 1; });
  }
  return future;
}

BOOST_AUTO_TEST_SUITE(future)

BOOST_AUTO_TEST_CASE(completes_when_its_promise_is_set) {
  Promise<int> promise;
  auto future = promise.get_future();
  CHECK(!future.ready());
  CHECK(!future.wait_for(1ms));
  CHECK(promise.set_value(4));
  CHECK(!promise.set_value(5));
  CHECK(!promise.set_error(timeout_error()));
  CHECK(future.ready() && future.wait_for(0s));
  CHECK_EQ(future.get(), 4);
  CHECK_EQ(future.result().value(), 4);
}

BOOST_AUTO_TEST_CASE(result_holds_a_failure_without_throwing) {
  const Result<int> result = make_failed_future<int>(timeout_error()).result();
  CHECK(!result);
  CHECK_EQ(result.error().code(), ErrorCode::timeout);
  CHECK_EQ(result.error().operation(), "test");
  CHECK_EQ(result.error().ranks(), std::vector{3});
  CHECK_EQ(std::string(result.error().what()), "test: too slow");
  CHECK_FAILS([&] { return result.value(); }, timeout);
  CHECK_FAILS([] { return make_ready_future().result().error(); }, invalid_argument, "succeeded");
}

BOOST_AUTO_TEST_CASE(a_dropped_promise_is_an_error_not_a_hang) {
  auto abandoned = Promise<int>().get_future();
  CHECK_FAILS(abandoned, broken_promise);
  Promise<void> promise;
  auto first = promise.get_future();
  promise = Promise<void>();
  CHECK_FAILS(first, broken_promise);
  CHECK(!promise.get_future().ready());
}

BOOST_AUTO_TEST_CASE(misuse_is_a_clear_error) {
  CHECK_FAILS(Future<int>(), invalid_argument, "empty");
  auto text = make_ready_future(std::string("once"));
  CHECK_EQ(text.get(), "once");
  CHECK_FAILS(text, invalid_argument, "already been taken");
  Promise<void> promise;
  const auto future = promise.get_future();
  CHECK_FAILS([&] { return promise.get_future(); }, invalid_argument, "already been taken");
  CHECK_FAILS([&] { return promise.set_exception(nullptr); }, invalid_argument, "null");
}

BOOST_AUTO_TEST_CASE(then_passes_values_and_unwraps_futures) {
  Promise<std::string> inner;
  auto chain = make_ready_future(2).then([](int value) { return 3 * value; }).then([&](auto value) {
    return inner.get_future().then(
        [value](const std::string& text) { return text + std::to_string(value); });
  });
  static_assert(std::same_as<decltype(chain), Future<std::string>>);
  CHECK(!chain.wait_for(1ms));
  inner.set_value("six is ");
  CHECK_EQ(chain.get(), "six is 6");
  CHECK_EQ(make_ready_future(1).then([] { return 'x'; }).get(), 'x');
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a moved capture
BOOST_AUTO_TEST_CASE(values_and_callables_may_be_move_only) {
  auto sum = make_ready_future(std::make_unique<int>(1))
                 .then([two = std::make_unique<int>(2)](std::unique_ptr<int> one) mutable {
                   *two += *one;
                   return make_ready_future(std::move(two));
                 })
                 .recover([zero = std::make_unique<int>()](const Error&) mutable {
                   return std::move(zero);
                 });
  CHECK_EQ(*sum.get(), 3);
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

BOOST_AUTO_TEST_CASE(an_error_skips_continuations_until_recovered) {
  bool ran = false;
  auto chain = make_failed_future<int>(timeout_error())
                   .then([&](int value) { return ran = value > 0; })
                   .recover([](const Error& error) { return error.code() == ErrorCode::timeout; });
  CHECK(chain.get());
  CHECK(!ran);
}

BOOST_AUTO_TEST_CASE(recover_passes_values_on_and_may_retry_or_rethrow) {
  const auto retry = [](const Error&) { return make_ready_future(2); };
  CHECK_EQ(make_ready_future(1).recover(retry).get(), 1);
  CHECK_EQ(make_failed_future<int>(timeout_error()).recover(retry).get(), 2);
  CHECK_FAILS(make_failed_future(timeout_error()).recover([](const Error& error) { throw error; }),
              timeout);
}

BOOST_AUTO_TEST_CASE(recover_can_rethrow_the_original_exception) {
  const auto failing = [] {
    return make_ready_future().then([]() -> int { throw std::out_of_range("far out"); });
  };
  BOOST_CHECK_THROW(failing().recover([](const Error&) { throw; }).get(), std::out_of_range);
}

BOOST_AUTO_TEST_CASE(recover_with_a_handler_that_returns_nothing_ends_the_failure) {
  int handled = 0;
  const auto plain = [&](const Error&) { ++handled; };
  const auto asynchronous = [&](const Error&) {
    return make_ready_future().then([&] { ++handled; });
  };
  std::vector<Future<void>> futures;
  futures.push_back(make_ready_future(1).recover(plain));
  futures.push_back(make_ready_future(1).recover(asynchronous));
  when_all(std::move(futures)).get();
  CHECK_EQ(handled, 0);
  make_failed_future<int>(timeout_error()).recover(plain).get();
  make_failed_future<int>(timeout_error()).recover(asynchronous).get();
  CHECK_EQ(handled, 2);
}

BOOST_AUTO_TEST_CASE(a_continuation_may_take_its_value_by_reference) {
  Promise<std::vector<int>> promise;
  promise.set_value({1, 2});
  CHECK_EQ(promise.get_future().then([](std::vector<int>& values) { return values.back(); }).get(),
           2);
}

BOOST_AUTO_TEST_CASE(cancelling_forks_and_joins_visits_each_continuation_once) {
  Promise<void> promise;
  auto future = promise.get_future();
  for (int level = 0; level < 100; ++level) {
    future = when_all(future.then([] {}), future.then([] {}));
  }
  future.cancel();
  CHECK_FAILS(future, cancelled);
}

BOOST_AUTO_TEST_CASE(waits_nested_in_continuations_do_not_overflow_the_stack) {
  Promise<void> promise;
  auto gate = promise.get_future();
  auto future = make_ready_future(0);
  for (int level = 0; level < 50'000; ++level) {
    future = gate.then([earlier = std::move(future)]() mutable { return earlier.get() + 1; });
  }
  promise.set_value();
  // If too many continuations block at once, the later waits are refused.
  const Result<int> result = future.result();
  CHECK(result ? result.value() == 50'000 : result.error().code() == ErrorCode::deadlock);
}

BOOST_AUTO_TEST_CASE(then_result_runs_after_a_success_and_after_a_failure) {
  const auto describe = [](const Result<int>& result) { return result ? result.value() : -1; };
  CHECK_EQ(make_ready_future(1).then_result(describe).get(), 1);
  CHECK_EQ(make_failed_future<int>(timeout_error()).then_result(describe).get(), -1);
}

BOOST_AUTO_TEST_CASE(an_exception_in_a_continuation_fails_its_future) {
  auto future = make_ready_future().then([] { throw std::out_of_range("far out"); });
  BOOST_CHECK_THROW(future.get(), std::out_of_range);
  CHECK_EQ(future.result().error().code(), ErrorCode::exception);
  CHECK_EQ(future.result().error().reason(), "far out");
  CHECK_FAILS(make_ready_future().then([] { return Future<int>(); }), invalid_argument, "empty");
}

BOOST_AUTO_TEST_CASE(a_continuation_is_destroyed_before_its_future_completes) {
  const auto captured = std::make_shared<int>();
  make_ready_future().then([captured] {}).wait();
  make_failed_future(timeout_error()).then([captured] {}).wait();
  CHECK_EQ(captured.use_count(), 1);
}

BOOST_AUTO_TEST_CASE(cancel_reaches_what_the_chain_is_waiting_for) {
  Promise<int> promise;
  auto chain = promise.get_future().then([](int value) { return value; });
  chain.cancel();
  CHECK_FAILS(chain, cancelled);
  CHECK(!promise.set_value(1));
}

BOOST_AUTO_TEST_CASE(cancel_reaches_a_future_that_a_continuation_has_yet_to_return) {
  Promise<void> inner;
  Future<void> chain;
  Promise<void> start;
  chain = start.get_future().then([&] {
    chain.cancel();
    return inner.get_future();
  });
  start.set_value();
  CHECK_FAILS(chain, cancelled);
}

BOOST_AUTO_TEST_CASE(cancel_leaves_a_finished_future_alone) {
  auto future = make_ready_future(1).then([](int value) { return value + 1; });
  future.cancel();
  CHECK_EQ(future.get(), 2);
}

BOOST_AUTO_TEST_CASE(with_on_cancel_the_promise_decides_how_a_cancellation_ends) {
  for (const bool cancels_twice : {false, true}) {
    Promise<int> promise;
    std::atomic<int> calls = 0;
    Promise<std::thread::id> called;
    auto thread = called.get_future();
    auto future = promise.get_future().then([](int value) { return value + 1; });
    promise.on_cancel([] { CHECK(false); });
    promise.on_cancel([&] {
      ++calls;
      called.set_value(std::this_thread::get_id());
    });
    future.cancel();
    if (cancels_twice) {
      future.cancel();
    }
    CHECK(thread.get() != std::this_thread::get_id());
    CHECK(!future.wait_for(1ms) && promise.set_value(1));
    CHECK(future.get() == 2 && calls == 1);
  }
}

BOOST_AUTO_TEST_CASE(an_on_cancel_that_throws_fails_the_future) {
  Promise<void> promise;
  promise.on_cancel([] { throw timeout_error(); });
  auto future = promise.get_future();
  future.cancel();
  CHECK_FAILS(future, timeout, "too slow");
}

BOOST_AUTO_TEST_CASE(completing_a_promise_destroys_its_on_cancel) {
  const auto captured = std::make_shared<int>();
  const auto callback = [&] { return [captured] { CHECK(false); }; };
  Promise<void> promise;
  promise.on_cancel(callback());
  auto future = promise.get_future();
  promise.set_value();
  CHECK_EQ(captured.use_count(), 1);
  promise.on_cancel(callback());
  CHECK_EQ(captured.use_count(), 1);
  future.cancel();
  future.get();

  promise = Promise<void>();
  promise.on_cancel(callback());
  future = promise.get_future();
  promise = Promise<void>();
  CHECK_FAILS(future, broken_promise);
  CHECK_EQ(captured.use_count(), 1);
}

BOOST_AUTO_TEST_CASE(on_cancel_may_race_with_the_result) {
  for (int round = 0; round < 500; ++round) {
    const auto promise = std::make_shared<Promise<int>>();
    promise->on_cancel([promise] { promise->set_value(1); });
    auto future = promise->get_future();
    const std::jthread canceller([&] { future.cancel(); });
    const bool has_won = promise->set_value(2);
    CHECK_EQ(future.get(), has_won ? 2 : 1);
  }
}

BOOST_AUTO_TEST_CASE(a_long_chain_runs_without_recursion) {
  Promise<int> promise;
  auto chain = long_chain(promise.get_future());
  promise.set_value(0);
  CHECK_EQ(chain.get(), long_chain_length);
}

BOOST_AUTO_TEST_CASE(a_long_chain_is_cancelled_without_recursion) {
  Promise<int> promise;
  auto chain = long_chain(promise.get_future());
  chain.cancel();
  CHECK_FAILS(chain, cancelled);
}

Future<std::size_t> count_down(int rounds) {
  return make_ready_future().then(
      [rounds] { return rounds == 0 ? make_ready_future(heap_bytes()) : count_down(rounds - 1); });
}

BOOST_AUTO_TEST_CASE(a_loop_written_as_recursion_runs_in_constant_memory) {
  // One continuation takes over 300 bytes, so keeping them all would take over 60 MB.
  const std::size_t before = heap_bytes();
  CHECK(count_down(200'000).get() < before + (20 * std::size_t{million}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
