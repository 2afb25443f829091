// What is logged as a warning, and what is not.

#include "tests/programs/processes.hpp"

#include <algorithm>
#include <mutex>
#include <stdexcept>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)
using namespace std::string_literals;
using Lines = std::vector<std::string>;

/// The warnings of all ranks of a job.
Lines warnings_of(int size, const std::function<void(Group, Runtime&)>& body,
                  RuntimeOptions options = {}) {
  std::mutex mutex;
  Lines lines;
  options.log_level = LogLevel::warning;
  options.log = [&](const LogEntry& entry) {
    const std::scoped_lock lock(mutex);
    lines.push_back(entry.text);
  };
  run_local(size, body, options);
  return lines;
}

void check_one_warning(const Lines& lines, std::string_view words) {
  std::ostringstream all;
  print(all << "one warning with " << words << " in ", lines);
  report(lines.size() == 1 && lines.front().find(words) != std::string::npos, {__FILE__, __LINE__},
         all.str());
}

/// Waits for `future` without taking its result.
void drop(const auto& future) { future.wait(); }

/// Returns what a job of one rank prints on stderr.
std::string stderr_of(const RuntimeOptions& options, void (*body)(const Group&)) {
  std::array<int, 2> ends{};
  BOOST_REQUIRE(pipe(ends.data()) == 0);
  const ForkedJob job(1, options, [&](const RuntimeOptions& own) {
    dup2(ends[1], STDERR_FILENO);
    const Runtime runtime = Runtime::launch(own);
    body(runtime.world());
    return true;
  });
  close(ends[1]);
  CHECK_EQ(job.failures(), 0);
  std::string text(4096, ' ');
  text.resize(
      static_cast<std::size_t>(std::max<ssize_t>(read(ends[0], text.data(), text.size()), 0)));
  close(ends[0]);
  return text;
}

BOOST_AUTO_TEST_SUITE(warnings)

BOOST_AUTO_TEST_CASE(go_to_stderr_unless_the_log_is_off) {
  const auto bad_send = [](const Group& world) { drop(world.send(1, 7)); };
  CHECK_EQ(stderr_of({}, bad_send),
           "antiphon: rank 0: warning: a future failed, and the program never took its result: "
           "send: `to` is 7, but the group's ranks are 0 to 0\n");
  CHECK_EQ(stderr_of({.log_level = LogLevel::off}, bad_send), "");
  CHECK_EQ(stderr_of({}, [](const Group& world) { world.barrier().get(); }), "");
}

BOOST_AUTO_TEST_CASE(a_failure_that_nobody_takes_is_logged_once) {
  const auto check = [](std::string_view words, auto body) {
    check_one_warning(warnings_of(1, [&](const Group& world, Runtime&) { body(world); }), words);
  };
  const auto throwing = [] { throw std::runtime_error("no such layer"); };
  check("no such layer", [&](const Group& world) { drop(world.barrier().then(throwing)); });
  check("`to` is 7", [](const Group& world) { drop(world.send(1, 7).then([] {}).then([] {})); });
  check("`to` is 7",
        [](const Group& world) { drop(when_all(world.send(1, 7), world.send(1, 8))); });
  check("`root` is 3", [](const Group& world) { drop(world.broadcast(1, 3)); });
  check("`to` is 7", [](const Group& world) { Scope().spawn(world.send(1, 7)); });
  check("`to` is 7", [](const Group& world) {
    drop([](Group group) -> Future<void> { co_await group.send(1, 7); }(world));
  });
  check("send: the runtime has shut down",
        [](const Group& world) { static_cast<void>(world.send(numbers(100'000, 0), 0)); });
}

BOOST_AUTO_TEST_CASE(a_failure_that_is_taken_is_not_logged) {
  const Lines lines = warnings_of(1, [](const Group& world, Runtime&) {
    CHECK_FAILS(world.send(1, 7), invalid_argument);
    CHECK(!world.send(1, 7).result());
    drop(world.send(1, 7).recover([](const Error&) {}));
    drop(world.send(1, 7).then_result([](const Result<int>&) {}));
    CHECK_FAILS(when_all(world.send(1, 7), world.send(1, 8)), invalid_argument);
    Scope scope;
    scope.spawn(world.send(1, 7));
    scope.spawn(world.send(1, 8));
    CHECK_FAILS(scope.join(), invalid_argument);
    const Promise<int> unused;
  });
  CHECK_EQ(lines, Lines());
}

BOOST_AUTO_TEST_CASE(a_cancellation_or_a_normal_end_is_no_failure) {
  for (const TransportKind transport : {TransportKind::shm, TransportKind::tcp}) {
    const auto body = [](const Group& world, Runtime& runtime) {
      const auto cancel = [](const auto& future) {
        future.cancel();
        future.wait();
      };
      cancel(world.recv_message(any_source).then([] {}));
      cancel(world.keyed(static_cast<std::uint64_t>(world.rank())).barrier());
      const MessageStream stopped = world.recv_stream(any_source);
      auto served = stopped.for_each([](const Message&) {});
      world.barrier().get();
      stopped.stop();
      served.get();
      drop(world.discard(0, Tag{1}, {.timeout = 1ms}));
      world.barrier().get();
      // These operations are still pending when this rank or the others shut down.
      static_cast<void>(world.recv_message(any_source).then([] {}));
      static_cast<void>(world.next_lost_rank().then([] {}));
      if (world.rank() == 0) {
        world.recv_stream(any_source).for_each([](const Message&) {}).get();
      }
      runtime.shutdown();
      const Counters counters = runtime.counters();
      CHECK(counters.operations_failed == 0 && counters.ranks_lost == 0 &&
            counters.operations_started == counters.operations_succeeded);
    };
    CHECK_EQ(warnings_of(4, body, {.transport = transport}), Lines());
  }
}

BOOST_AUTO_TEST_CASE(a_users_text_stays_inside_its_line) {
  const std::string reason = "\"caf\xC3\xA9\" \xE9\n\x1B[2J"s + '\0' + "end";
  const Lines lines = warnings_of(1, [&](const Group& world, Runtime&) {
    world.abort(reason);
    const auto error = error_of(world.barrier());
    CHECK(error && error->reason().ends_with(reason) &&
          std::string(error->what()).ends_with("end"));
  });
  CHECK_EQ(lines, Lines{"rank 0 aborted the group: \"caf\xC3\xA9\" \\xe9\\n\\x1b[2J\\x00end"});
}

BOOST_AUTO_TEST_CASE(a_message_that_is_too_large_for_a_stream_fails_only_its_send) {
  // The first count is below `inline_bytes`, and the second is above it.
  for (const std::size_t count : {300U, 100'000U}) {
    for (const bool waits_in_backlog : {false, true}) {
      const auto body = [&](const Group& world, Runtime&) {
        if (world.rank() == 1) {
          world.recv(0, 0, Tag{1}).get();
          auto too_large = world.send(numbers(count, 0), 0);
          auto next = when_all(world.send(1, 0), world.send(0, 0, Tag{2}));
          CHECK_FAILS(too_large, resource_exhausted, "max_message_bytes");
          next.get();
        } else if (world.rank() == 2) {
          world.recv(0, 0, Tag{1}).get();
          world.send(2, 0).get();
        } else {
          int sum = 0;
          const auto serve = [&] {
            return world.recv_stream(any_source).for_each([&](const Message& message) {
              sum += message.value<int>();
            });
          };
          Future<void> served = waits_in_backlog ? Future<void>() : serve();
          world.send(0, 1, Tag{1}).get();
          world.recv(0, 1, Tag{2}).get();
          world.send(0, 2, Tag{1}).get();
          waits_in_backlog ? serve().get() : served.get();
          CHECK_EQ(sum, 3);
        }
      };
      check_one_warning(warnings_of(3, body, {.max_message_bytes = 1000}),
                        "a stream has refused a message: rank 1 sent");
    }
  }
}

BOOST_AUTO_TEST_CASE(a_server_that_recovers_from_a_failed_reply_serves_the_others) {
  const Lines lines = warnings_of(3, [](const Group& world, Runtime& runtime) {
    if (world.rank() == 1) {
      world.send(21, 0).get();
      runtime.shutdown();
    } else if (world.rank() == 2) {
      world.recv(0, 0, Tag{2}).get();
      world.send(4, 0).get();
      CHECK_EQ(world.recv(0, 0, Tag{1}).get().data, 8);
    } else {
      CHECK_FAILS(world.recv(0, 1, Tag{9}), peer_left);
      int failed_replies = 0;
      auto served = world.recv_stream(any_source).for_each([&](const Message& request) {
        return world.send(2 * request.value<int>(), request.source(), Tag{1})
            .recover([&](const Error&) { ++failed_replies; });
      });
      world.send(0, 2, Tag{2}).get();
      served.get();
      CHECK_EQ(failed_replies, 1);
    }
  });
  CHECK_EQ(lines, Lines());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
