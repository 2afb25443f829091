#include "tests/support/check.hpp"
#include "tests/support/queue.hpp"

#include <pthread.h>

#include <cstdlib>
#include <future>
#include <new>
#include <optional>
#include <stdexcept>

// Futures in a process that is out of memory or threads. This program replaces the allocator, and
// so has an executable of its own.

namespace {

thread_local bool is_out_of_memory = false;

}  // namespace

// NOLINTBEGIN(*-no-malloc, readability-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (void* memory = is_out_of_memory ? nullptr : std::malloc(bytes)) {
    return memory;
  }
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc, readability-inconsistent-declaration-parameter-name)

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Calls `function`, while every allocation on this thread fails.
template <class Function>
auto without_memory(Function function) {
  struct Restore {
    ~Restore() { is_out_of_memory = false; }
  } const restore;
  is_out_of_memory = true;
  return function();
}

/// Makes `pthread_create` fail with EAGAIN, as RLIMIT_NPROC does for every user but root.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&before_);
    pthread_attr_t unmappable_stack;
    pthread_attr_init(&unmappable_stack);
    pthread_attr_setstacksize(&unmappable_stack, std::size_t{1} << 60U);
    pthread_setattr_default_np(&unmappable_stack);
    pthread_attr_destroy(&unmappable_stack);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&before_);
    pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_{};
};

// This suite comes first, because it needs a process that has no completion thread yet.
BOOST_AUTO_TEST_SUITE(out_of_threads)

BOOST_AUTO_TEST_CASE(without_a_runtime_a_waiting_thread_starts_the_completion_thread) {
  Future<int> future;
  {
    const NoNewThreads limit;
    future = make_ready_future(1).then([](int value) { return value + 1; });
    CHECK(!future.wait_for(1ms));
  }
  CHECK(future.wait_for(1min) && future.get() == 2);
}

BOOST_AUTO_TEST_CASE(a_warning_is_logged_and_the_continuation_runs_once_a_thread_can_start) {
  std::promise<std::string> warning;
  std::promise<void> has_run;
  const auto ran = has_run.get_future();
  const Runtime runtime =
      Runtime::launch({.log = [&](const LogEntry& entry) { warning.set_value(entry.text); },
                       .log_level = LogLevel::warning});
  {
    const NoNewThreads limit;
    static_cast<void>(runtime.world().barrier().then([&] { has_run.set_value(); }));
    CHECK(warning.get_future().get().starts_with("a completion thread cannot be started"));
    CHECK(ran.wait_for(0s) == std::future_status::timeout);
  }
  CHECK(ran.wait_for(1min) == std::future_status::ready);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(out_of_memory)

Future<int> add_both(Future<int> first, Future<int> second) {
  const int value = co_await first;
  co_return value + co_await second;
}

BOOST_AUTO_TEST_CASE(completing_a_chain_and_waiting_for_it_need_no_memory) {
  CHECK(make_ready_future().then([] {}).wait_for(no_timeout));  // Starts a completion thread.
  Promise<int> first;
  Promise<int> second;
  auto sum =
      add_both(first.get_future().then([](int value) { return 2 * value; }), second.get_future());
  const int value = without_memory([&] {
    first.set_value(20);
    second.set_value(2);
    return sum.get();
  });
  CHECK_EQ(value, 42);
}

BOOST_AUTO_TEST_CASE(a_wait_that_times_out_needs_no_memory) {
  Promise<void> promise;
  const auto future = promise.get_future();
  CHECK(!without_memory([&] { return future.wait_for(1ms); }));
  promise.set_value();
}

BOOST_AUTO_TEST_CASE(a_scope_cancels_and_waits_without_memory) {
  Promise<void> first;
  Promise<void> second;
  std::optional<Scope> scope(std::in_place);
  auto both = scope->track(when_all(first.get_future().then([] {}), second.get_future()));
  without_memory([&] { scope.reset(); });
  CHECK(both.ready() && !first.set_value() && !second.set_value());
  CHECK_FAILS(both, resource_exhausted);
}

BOOST_AUTO_TEST_CASE(a_scope_cancels_a_future_that_it_has_no_memory_to_track) {
  Promise<void> promise;
  auto future = promise.get_future();
  Scope scope;
  BOOST_CHECK_THROW(without_memory([&] { scope.spawn(std::move(future)); }), std::bad_alloc);
  CHECK(!promise.set_value());
}

BOOST_AUTO_TEST_CASE(a_continuation_that_cannot_reach_its_executor_fails) {
  Queue queue;
  Promise<void> promise;
  auto future = promise.get_future().via(queue).then([] {});
  without_memory([&] { promise.set_value(); });
  CHECK_FAILS(future, resource_exhausted);
}

BOOST_AUTO_TEST_CASE(a_failure_can_be_read_without_memory) {
  auto future =
      make_ready_future().then([] { throw std::out_of_range("a text that needs memory"); });
  future.wait();
  const auto result = without_memory([&] { return future.result(); });
  CHECK_EQ(result.error().code(), ErrorCode::resource_exhausted);
  BOOST_CHECK_THROW(result.value(), std::out_of_range);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
