#include "runtime/futures/completion_pool.hpp"
#include "runtime/system/log.hpp"
#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <nlohmann/json.hpp>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <mutex>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

std::string line_of(const auto& value) {
  std::ostringstream line;
  line << value;
  return line.str();
}

BOOST_AUTO_TEST_SUITE(diagnostics)

BOOST_AUTO_TEST_CASE(counters_count_operations_traffic_and_unexpected_messages) {
  for (const TransportKind transport : {TransportKind::shm, TransportKind::tcp}) {
    run_local(2,
              [](const Group& world, Runtime& runtime) {
                const auto data = runtime.allocate<char>(1'000'000);
                if (world.rank() == 0) {
                  world.send(data, 1).get();
                  world.send(7, 1, Tag{1}).get();
                } else {
                  world.recv_message(0).get();
                  world.probe(0, Tag{1}).get();
                }
                CHECK_FAILS(world.recv(0, any_source, Tag{2}, {.timeout = 0s}), timeout);
                world.barrier().get();
                runtime.shutdown();
                const Counters counters = runtime.counters();
                CHECK(counters.operations_started == 4 && counters.operations_succeeded == 3 &&
                      counters.operations_failed == 1);
                const auto [much, little] =
                    world.rank() == 0 ? std::pair(counters.bytes_sent, counters.bytes_received)
                                      : std::pair(counters.bytes_received, counters.bytes_sent);
                CHECK(much > 1'000'000 && much < 1'005'000 && little > 0 && little < 1000);
                CHECK(counters.frames_sent > 0 && counters.frames_received > 0 &&
                      counters.ranks_lost == 0);
                CHECK_EQ(counters.unmatched_messages, world.rank() == 0 ? 0U : 1U);
                CHECK_EQ(counters.unmatched_bytes, world.rank() == 0 ? 0U : 256 + sizeof(int));
              },
              {.transport = transport});
  }
}

BOOST_AUTO_TEST_CASE(the_flight_record_has_the_latest_operations_and_all_that_are_pending) {
  const Runtime runtime = Runtime::launch();
  const Group world = runtime.world();
  auto pending = world.keyed(3).recv_message(any_source, any_tag);
  for (int index = 0; index < 300; ++index) {
    world.all_reduce(1.0F).get();
  }
  CHECK_FAILS(world.with_name("pump").recv(0, 0, Tag{7}, {.timeout = 0s}), timeout,
              R"(recv: in "pump": timed out)");

  const std::vector<OperationRecord> records = runtime.flight_record();
  BOOST_REQUIRE_EQUAL(records.size(), 257U);
  CHECK(line_of(records[0]).starts_with("all_reduce(f32[1], SUM) #46 took "));
  CHECK(line_of(records[255]).starts_with(R"(recv(from rank 0, tag 7) in "pump" failed after )"));
  CHECK(records[255].error && records[255].error->code() == ErrorCode::timeout);
  CHECK(line_of(records[256])
            .starts_with("recv_message(from any rank, any tag) on key 3 is pending"));
  CHECK(records[256].started <= records[0].started);
  CHECK(records[0].number == 46 && records[256].key == 3 &&
        records[256].operation == "recv_message");
  CHECK_EQ(records[255].error->ranks(), std::vector{0});
}

BOOST_AUTO_TEST_CASE(the_log_function_gets_events_at_its_level_and_may_call_the_library) {
  for (const LogLevel level : {LogLevel::info, LogLevel::warning, LogLevel::off}) {
    std::vector<std::string> lines;
    Runtime other = Runtime::launch();
    const auto log = [&](const LogEntry& entry) {
      other.world().barrier().get();
      lines.push_back(line_of(entry).substr(0, 64));
      throw std::runtime_error("ignored");
    };
    run_local(1, [](const Group& world) { world.abort("enough"); },
              {.log = log, .log_level = level});
    BOOST_REQUIRE_EQUAL(lines.size(), 2U - static_cast<unsigned>(level));
    CHECK(level != LogLevel::info ||
          lines.front().starts_with("antiphon: rank 0: joined a job of 1"));
    CHECK(level == LogLevel::off ||
          lines.back() == "antiphon: rank 0: warning: rank 0 aborted the group: enough");
  }
}

BOOST_AUTO_TEST_CASE(a_slow_log_function_blocks_nothing_and_is_told_what_was_dropped) {
  const auto pool = std::make_shared<CompletionPool>();
  std::promise<void> entered;
  std::promise<void> release;
  std::vector<std::string> texts;
  const Log log(
      0, LogLevel::info,
      [&](const LogEntry& entry) {
        texts.push_back(entry.text);
        if (texts.size() == 1) {
          entered.set_value();
          release.get_future().wait();
        }
      },
      pool);
  log.info("first");
  entered.get_future().wait();
  for (int index = 0; index < 1030; ++index) {
    log.info(std::to_string(index));
  }
  release.set_value();
  pool->stop(TimePoint::clock::now() + 1min);
  BOOST_REQUIRE_EQUAL(texts.size(), 1026U);
  CHECK(texts[1024] == "1023" && texts[1025].starts_with("6 entries"));
}

BOOST_AUTO_TEST_CASE(the_trace_is_json_whatever_the_names_and_replaces_no_file) {
  const auto directory =
      std::filesystem::temp_directory_path() / ("trace-test-" + std::to_string(getpid()));
  const ScopedVariable variable("ANTIPHON_TRACE", (directory / "deep").c_str());
  const std::string name = "a\"},\\\n\x01\xC3\xA9";
  for (int launch = 0; launch < 2; ++launch) {
    run_local(2,
              [&](const Group& world) {
                for (int index = 0; index < 1500; ++index) {
                  world.with_name(name + '\xFF').barrier().get();
                }
                CHECK_FAILS(world.all_reduce(1, world.rank() == 0 ? ReduceOp::MIN : ReduceOp::MAX),
                            mismatch);
              },
              {.job_name = name});
  }
  CHECK_EQ(std::ranges::distance(std::filesystem::directory_iterator(directory / "deep")), 4);
  const auto events =
      nlohmann::json::parse(std::ifstream(directory / "deep" / "antiphon-1-1.json"));
  std::filesystem::remove_all(directory);
  BOOST_REQUIRE_EQUAL(events.size(), 1 + (2 * 1501U));
  CHECK_EQ(events[0]["args"]["name"], "rank 1 of " + name);
  CHECK_EQ(events[1]["name"], name + "\xEF\xBF\xBD barrier");
  CHECK(events[1]["ph"] == "b" && events[2]["ph"] == "e" && events[1]["id2"] == events[2]["id2"]);
  CHECK(events[1]["ts"] <= events[2]["ts"]);
  CHECK(events.back()["args"]["error"].get<std::string>().starts_with("the ranks made different"));

  CHECK_FAILS([] { return Runtime::launch({.trace_directory = "/dev/null/trace"}); }, system,
              "ANTIPHON_TRACE", "/dev/null/trace");
}

BOOST_AUTO_TEST_CASE(a_record_prints_on_one_line_whatever_its_name) {
  std::ostringstream out;
  OperationRecord record;
  record.call = "barrier() in \"two\nlines\"";
  out << record;
  CHECK_EQ(out.str(), "barrier() in \"two lines\" took 0 s");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
