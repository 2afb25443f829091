#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <array>
#include <memory>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

Error error_with(ErrorCode code) { return {code, "test", "failed"}; }

template <class T, std::size_t Count>
std::vector<Future<T>> futures_of(std::array<Promise<T>, Count>& promises) {
  std::vector<Future<T>> futures(Count);
  std::ranges::transform(promises, futures.begin(), &Promise<T>::get_future);
  return futures;
}

BOOST_AUTO_TEST_SUITE(combinators)

BOOST_AUTO_TEST_CASE(when_all_gives_the_values_in_order) {
  std::array<Promise<int>, 3> promises;
  auto all = when_all(futures_of(promises));
  promises[2].set_value(2);
  promises[0].set_value(0);
  promises[1].set_value(1);
  CHECK_EQ(all.get(), std::vector{0, 1, 2});
  CHECK(when_all(std::vector<Future<int>>()).get().empty());
}

BOOST_AUTO_TEST_CASE(when_all_takes_futures_of_several_types) {
  const auto [number, nothing, pointer] = when_all(make_ready_future(1), make_ready_future(),
                                                   make_ready_future(std::make_unique<char>('x')))
                                              .get();
  CHECK(number == 1 && *pointer == 'x');
  static_assert(std::same_as<decltype(when_all(Future<>(), Future<>())), Future<void>>);
}

BOOST_AUTO_TEST_CASE(when_all_waits_for_every_input_before_it_fails) {
  std::array<Promise<void>, 3> promises;
  auto all = when_all(futures_of(promises));
  promises[2].set_error(error_with(ErrorCode::timeout));
  promises[1].set_error(error_with(ErrorCode::mismatch));
  CHECK(!all.wait_for(5ms));
  promises[0].set_value();
  CHECK_FAILS(all, mismatch);
}

BOOST_AUTO_TEST_CASE(cancelling_when_all_cancels_its_inputs) {
  std::array<Promise<void>, 2> promises;
  auto all = when_all(futures_of(promises));
  all.cancel();
  CHECK_FAILS(all, cancelled);
  CHECK(!promises[0].set_value() && !promises[1].set_value());
}

BOOST_AUTO_TEST_CASE(a_cancellation_does_not_hide_another_failure) {
  Promise<int> promise;
  auto all = when_all(promise.get_future(), make_failed_future(error_with(ErrorCode::mismatch)));
  all.cancel();
  CHECK_FAILS(all, mismatch);
}

BOOST_AUTO_TEST_CASE(when_all_or_cancel_gives_the_values_if_none_fails) {
  std::array<Promise<int>, 2> promises;
  auto all = when_all_or_cancel(futures_of(promises));
  CHECK(promises[1].set_value(1) && promises[0].set_value(0));
  CHECK_EQ(all.get(), std::vector{0, 1});
  CHECK(when_all_or_cancel(std::vector<Future<int>>()).get().empty());
  CHECK(when_all_or_cancel(make_ready_future(1), make_ready_future('x')).get() ==
        std::tuple(1, 'x'));
  CHECK_FAILS([] { return when_all_or_cancel(Future<int>()); }, invalid_argument, "empty");
}

BOOST_AUTO_TEST_CASE(when_all_or_cancel_cancels_the_rest_and_waits_for_them) {
  std::array<Promise<void>, 3> promises;
  Promise<void> asked_to_stop;
  promises[0].on_cancel([&] { asked_to_stop.set_value(); });
  auto stop_request = asked_to_stop.get_future();
  auto all = when_all_or_cancel(futures_of(promises));
  promises[2].set_error(error_with(ErrorCode::timeout));
  stop_request.get();
  CHECK(!promises[1].set_value() && !all.wait_for(5ms));
  promises[0].set_error(error_with(ErrorCode::cancelled));
  CHECK_FAILS(all, timeout);
}

BOOST_AUTO_TEST_CASE(when_all_or_cancel_sees_an_earlier_failure_and_cancels_whole_chains) {
  Promise<int> promise;
  auto all = when_all_or_cancel(promise.get_future().then([](int value) { return value; }),
                                make_failed_future(error_with(ErrorCode::mismatch)));
  CHECK_FAILS(all, mismatch);
  CHECK(!promise.set_value(1));
}

BOOST_AUTO_TEST_CASE(cancelling_when_all_or_cancel_cancels_its_inputs) {
  std::array<Promise<void>, 2> promises;
  auto all = when_all_or_cancel(futures_of(promises));
  all.cancel();
  CHECK_FAILS(all, cancelled);
  CHECK(!promises[0].set_value() && !promises[1].set_value());
}

BOOST_AUTO_TEST_CASE(when_any_returns_the_pending_futures_too) {
  std::array<Promise<int>, 3> promises;
  auto any = when_any(futures_of(promises));
  CHECK(!any.wait_for(1ms));
  promises[1].set_error(error_with(ErrorCode::timeout));
  auto [index, futures] = any.get();
  CHECK_EQ(index, 1U);
  CHECK_FAILS(futures[1], timeout);
  CHECK(!futures[0].ready());
  promises[2].set_value(2);
  CHECK_EQ(futures[2].get(), 2);
  CHECK_FAILS(when_any(std::vector<Future<int>>()), invalid_argument, "`futures` is empty");
}

BOOST_AUTO_TEST_CASE(losing_many_races_takes_no_memory) {
  Promise<void> never;
  auto loser = never.get_future();
  const std::size_t before = heap_bytes();
  for (int round = 0; round < 20'000; ++round) {
    auto race = when_any(std::move(loser), make_ready_future(round)).get();
    BOOST_REQUIRE(race.index == 1 && std::get<1>(race.futures).get() == round);
    loser = std::move(std::get<0>(race.futures));
  }
  CHECK(heap_bytes() < before + 2'000'000);
}

BOOST_AUTO_TEST_CASE(a_scope_cancels_and_waits_when_it_ends) {
  Promise<void> promise;
  bool continued = false;
  {
    Scope scope;
    scope.spawn(promise.get_future().recover(
        [&](const Error& error) { continued = error.code() == ErrorCode::cancelled; }));
    CHECK_EQ(scope.pending_count(), 1U);
  }
  CHECK(continued);
}

BOOST_AUTO_TEST_CASE(a_scope_waits_for_futures_that_are_added_while_it_ends) {
  std::array<Promise<void>, 2> promises;
  {
    Scope scope;
    scope.spawn(promises[0].get_future().recover(
        [&](const Error&) { scope.spawn(promises[1].get_future()); }));
  }
  CHECK(!promises[1].set_value());
}

BOOST_AUTO_TEST_CASE(join_waits_for_all_and_reports_only_failures_of_spawned_futures) {
  std::array<Promise<int>, 2> promises;
  Scope scope;
  auto tracked = scope.track(promises[0].get_future());
  promises[0].set_error(error_with(ErrorCode::timeout));
  CHECK(scope.join().result().ok());
  CHECK_FAILS(tracked, timeout);

  Promise<void> endless;
  scope.spawn(endless.get_future());
  scope.spawn(promises[1].get_future());
  auto joined = scope.join();
  CHECK(!joined.wait_for(1ms));
  promises[1].set_error(error_with(ErrorCode::mismatch));
  CHECK_FAILS(joined, mismatch);
  CHECK(!endless.set_value());
  CHECK_EQ(scope.pending_count(), 0U);
}

BOOST_AUTO_TEST_CASE(cancelling_join_cancels_what_it_waits_for) {
  Promise<void> promise;
  Scope scope;
  scope.spawn(promise.get_future());
  auto joined = scope.join();
  joined.cancel();
  CHECK_FAILS(joined, cancelled);
  CHECK(!promise.set_value());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
