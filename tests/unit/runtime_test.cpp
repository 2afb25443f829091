#include "runtime/system/settings.hpp"
#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <future>
#include <limits>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

BOOST_AUTO_TEST_SUITE(runtime)

BOOST_AUTO_TEST_CASE(without_a_launcher_the_job_has_one_rank) {
  const Runtime runtime = Runtime::launch();
  const Group world = runtime.world();
  CHECK(world.rank() == 0 && world.size() == 1);
  CHECK_EQ(world.all_reduce(3.0, ReduceOp::premul_sum(0.5)).get(), 1.5);
  CHECK_EQ(runtime.transport_to(0), "self");
  CHECK_FAILS([&] { return runtime.transport_to(1); }, invalid_argument, "`rank` is 1");
}

BOOST_AUTO_TEST_CASE(shutdown_joins_every_thread_and_closes_every_descriptor) {
  const std::size_t threads = library_threads();
  const std::size_t descriptors = open_descriptors();
  std::vector<Future<int>> kept(3);
  run_local(3, [&](const Group& world) {
    auto& sum = kept[static_cast<std::size_t>(world.rank())] = world.all_reduce(1);
    CHECK(sum.wait_for(no_timeout));
    CHECK(library_threads() > threads);
  });
  CHECK_EQ(library_threads(), threads);
  CHECK_EQ(open_descriptors(), descriptors);
  CHECK_EQ(when_all(std::move(kept)).get(), std::vector{3, 3, 3});
}

BOOST_AUTO_TEST_CASE(a_continuation_may_destroy_its_runtime) {
  std::optional runtime = Runtime::launch();
  const Group world = runtime->world();
  auto destroyed = world.barrier().then([&] { runtime.reset(); });
  CHECK(destroyed.wait_for(no_timeout));
  CHECK_FAILS(world.barrier(), shutdown);
}

BOOST_AUTO_TEST_CASE(shutdown_does_not_wait_for_a_blocked_continuation_to_end) {
  Runtime runtime = Runtime::launch();
  std::promise<void> release;
  auto blocked =
      runtime.world().barrier().then([released = release.get_future()] { released.wait(); });
  runtime.shutdown(1ms);
  CHECK(!blocked.ready());
  release.set_value();
  blocked.get();
}

BOOST_AUTO_TEST_CASE(a_chain_that_began_at_a_promise_goes_on_in_the_runtime_that_it_used) {
  Runtime runtime = Runtime::launch();
  const Group world = runtime.world();
  Promise<void> start;
  std::thread::id before;
  auto after = start.get_future()
                   .then([&] {
                     before = std::this_thread::get_id();
                     return world.barrier();
                   })
                   .then([] { return std::this_thread::get_id(); });
  start.set_value();
  CHECK(after.wait_for(no_timeout) && after.get() != before);
}

BOOST_AUTO_TEST_CASE(a_second_shutdown_waits_for_the_first) {
  run_local(2, [](const Group& world, Runtime& runtime) {
    if (world.rank() == 1) {
      CHECK_FAILS(world.barrier(), peer_left);
      std::this_thread::sleep_for(10ms);
      CHECK(world.recv_message(0).result().ok());
      return;
    }
    const std::vector<int> data = numbers(100'000, 0);
    auto sent = world.send(data, 1);
    auto interrupted = world.recv_message(0);
    const std::jthread first([&] { runtime.shutdown(); });
    interrupted.wait();
    runtime.shutdown();
    CHECK(sent.ready() && sent.result().ok());
  });
}

BOOST_AUTO_TEST_CASE(calls_that_race_with_shutdown_all_complete) {
  for (int round = 0; round < 30; ++round) {
    Runtime runtime = Runtime::launch();
    std::atomic<int> calls = 0;
    const auto call_until_refused = [&, world = runtime.world()] {
      for (Result<void> result = world.barrier().result(); result; ++calls) {
        auto receive = world.recv_message(0);
        receive.cancel();
        receive.wait();
        result = world.barrier().result();
      }
      CHECK_FAILS(world.barrier(), shutdown);
    };
    const std::array<std::jthread, 2> callers{std::jthread(call_until_refused),
                                              std::jthread(call_until_refused)};
    while (calls < round) {
      std::this_thread::yield();
    }
    runtime.shutdown();
  }
}

BOOST_AUTO_TEST_CASE(an_owned_buffer_is_not_destroyed_inside_an_unrelated_call) {
  struct Telling : std::vector<int> {
    using vector::vector;
    std::shared_ptr<void> on_destruction;
  };
  Runtime runtime = Runtime::launch();
  std::thread::id destroyed_on;
  Telling buffer(1);
  buffer.on_destruction = {nullptr, [&](void*) { destroyed_on = std::this_thread::get_id(); }};
  static_cast<void>(runtime.world().recv(std::move(buffer), 0));
  const int value = 1;
  runtime.world().send(value, 0).get();
  runtime.shutdown();
  CHECK(destroyed_on != std::thread::id() && destroyed_on != std::this_thread::get_id());
}

BOOST_AUTO_TEST_CASE(finished_keys_and_tags_leave_nothing_behind) {
  run_local(2, [](const Group& world) {
    const auto use_keys = [&](std::uint64_t first) {
      int value = 0;
      for (std::uint64_t key = first; key < first + 5000; ++key) {
        world.keyed(key).all_reduce(value).get();
        world.send(value, 1 - world.rank(), Tag{key}).get();
        world.recv(value, any_source, Tag{key}).get();
      }
      world.barrier().get();
      const std::size_t bytes = heap_bytes();
      world.barrier().get();
      return bytes;
    };
    const std::size_t before = use_keys(0);
    CHECK(use_keys(5000) < before + 50'000);
  });
}

BOOST_AUTO_TEST_CASE(ten_thousand_groups_made_and_dropped_leave_nothing_behind) {
  run_local(2, [](const Group& world) {
    const auto use_groups = [&](int count) {
      for (int index = 0; index < count; ++index) {
        const Group group = index % 3 == 0   ? world.split(index % 2 * world.rank()).get()
                            : index % 3 == 1 ? world.subgroup({1, 0}).get()
                                             : world.duplicate().get();
        int value = 0;
        group.all_reduce(value).get();
        group.send(value, group.size() - 1 - group.rank()).get();
        group.recv(value, any_source).get();
      }
      world.barrier().get();
      const std::pair held(heap_bytes(), open_descriptors());
      world.barrier().get();
      return held;
    };
    const auto before = use_groups(500);  // More than any bounded table has entries.
    const auto after = use_groups(10'000);
    // The heap may grow by less than the smallest allocation for each group. The other rank may
    // have a directory open.
    CHECK(after.first < before.first + 80'000 && after.second <= before.second + 1);
  });
}

BOOST_AUTO_TEST_CASE(run_local_rethrows_the_failure_that_caused_the_others) {
  const auto body = [](const Group& world) {
    if (world.rank() == 2) {
      throw std::domain_error("rank 2 went wrong");
    }
    world.recv_message(any_source).get();  // Has no deadline, and three ranks could still send.
  };
  BOOST_CHECK_THROW(run_local(4, body), std::domain_error);
  CHECK_FAILS([&] { run_local(0, body); }, invalid_argument, "`size` is 0");
  CHECK_FAILS([&] { run_local(2, body, {.transport = TransportKind::mpi}); }, invalid_argument,
              "ANTIPHON_TRANSPORT");
}

BOOST_AUTO_TEST_CASE(a_large_host_joins_in_several_rounds) {
  run_local(20, [](const Group& world) { CHECK_EQ(world.all_reduce(world.rank()).get(), 190); });
}

BOOST_AUTO_TEST_CASE(running_out_of_descriptors_is_an_error_at_whichever_step) {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const std::size_t open = open_descriptors();
  std::optional<Error> error;
  int failures = 0;
  for (rlim_t spare = 2; failures == 0 || error; ++spare) {
    const rlimit tight{open + spare, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &tight);
    error = error_of([] { run_local(2, [](const Group& world) { world.barrier().get(); }); });
    setrlimit(RLIMIT_NOFILE, &before);
    if (error) {
      check_failure(error, ErrorCode::resource_exhausted, {"launch", "open files"},
                    {__FILE__, __LINE__});
      ++failures;
    }
    CHECK_EQ(open_descriptors(), open);
  }
}

BOOST_AUTO_TEST_CASE(allocating_too_much_is_an_error) {
  const Runtime runtime = Runtime::launch();
  CHECK(runtime.allocate<float>(0).empty());
  for (const std::size_t count : {std::size_t{1} << 50U, std::numeric_limits<std::size_t>::max()}) {
    CHECK_FAILS([&] { return runtime.allocate<float>(count); }, resource_exhausted,
                "allocate: `count`");
  }
}

BOOST_AUTO_TEST_CASE(options_beat_the_environment_which_beats_the_defaults) {
  const ScopedVariable transport("ANTIPHON_TRANSPORT", " SHM ");
  const ScopedVariable timeout("ANTIPHON_TIMEOUT", "1.5");
  const ScopedVariable overridden("ANTIPHON_INLINE_BYTES", "nonsense");
  const ScopedVariable empty("ANTIPHON_BACKLOG_BYTES", "");
  const Settings settings = Settings::resolve({.inline_bytes = 7});
  CHECK(settings.transport == TransportKind::shm && settings.timeout == Timeout(1500ms));
  CHECK(settings.inline_bytes == 7 && settings.backlog_bytes == 4 * mebibyte);
}

BOOST_AUTO_TEST_CASE(the_log_is_turned_off_like_a_switch) {
  for (const char* value : {"off", "0", "False"}) {
    const ScopedVariable variable("ANTIPHON_LOG", value);
    CHECK(Settings::resolve({}).log_level == LogLevel::off);
  }
}

BOOST_AUTO_TEST_CASE(a_bad_setting_is_named_with_its_value) {
  for (const auto& [name, value] : {std::pair{"ANTIPHON_TRANSPORT", "udp"},
                                    {"ANTIPHON_INSECURE", "perhaps"},
                                    {"ANTIPHON_TLS", "maybe"},
                                    {"ANTIPHON_LOG", "loud"},
                                    {"ANTIPHON_HEARTBEAT_TIMEOUT", "0.001"},
                                    {"ANTIPHON_MAX_MESSAGE_BYTES", "1G"},
                                    {"ANTIPHON_LAUNCH_TIMEOUT", "-1"},
                                    {"ANTIPHON_TIMEOUT", "0"},
                                    {"ANTIPHON_TIMEOUT", "5min"},
                                    {"ANTIPHON_SHUTDOWN_TIMEOUT", "nan"},
                                    {"ANTIPHON_INLINE_BYTES", "65537"},
                                    {"ANTIPHON_BACKLOG_BYTES", "-1"}}) {
    const ScopedVariable variable(name, value);
    CHECK_FAILS([] { return Runtime::launch(); }, invalid_argument, name, value);
  }
  CHECK_FAILS([] { return Runtime::launch({.inline_bytes = 1U << 20U}); }, invalid_argument,
              "`inline_bytes`");
}

BOOST_AUTO_TEST_CASE(a_sleep_is_never_early_and_needs_no_waiter) {
  const Runtime runtime = Runtime::standalone({.timeout = 1ms});
  const Timer timer = runtime.timer();
  for (const auto length : {-1000us, 0us, 300us, 20'000us}) {
    const TimePoint start = timer.now();
    std::promise<TimePoint> woken;
    auto sleep = timer.sleep_for(length).then([&] { woken.set_value(TimePoint::clock::now()); });
    CHECK(woken.get_future().get() >= start + length);
    sleep.get();
  }
  runtime.world().timer().sleep_until(TimePoint::min()).get();
  CHECK_EQ(runtime.counters().operations_failed, 0U);
}

BOOST_AUTO_TEST_CASE(a_sleep_ends_with_a_cancellation_or_the_shutdown_but_not_with_an_abort) {
  Runtime runtime = Runtime::standalone({.log_level = LogLevel::off});
  const Timer timer = runtime.world().timer();
  auto cancelled = timer.sleep_for(1h);
  auto endless = timer.sleep_for(no_timeout);
  runtime.world().abort("enough");
  cancelled.cancel();
  CHECK_FAILS(cancelled, cancelled);
  timer.sleep_for(1ms).get();
  CHECK(!endless.ready());
  runtime.shutdown();
  CHECK_FAILS(endless, shutdown);
  CHECK_FAILS(timer.sleep_for(1h), shutdown);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
