#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)
using namespace std::string_literals;
namespace fs = std::filesystem;

/// The log of a job of one that calls a barrier.
std::string log_of(RuntimeOptions options = {}) {
  std::string text;
  options.log = [&](const LogEntry& entry) { text += entry.text + '\n'; };
  Runtime::launch(options).world().barrier().wait();
  return text;
}

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

auto launch_with(const RuntimeOptions& options) {
  return [options] { return Runtime::launch(options); };
}

/// Runs a test in a new, empty working directory.
struct InEmptyFolder {
  InEmptyFolder() {
    create_directory(folder);
    current_path(folder);
  }
  InEmptyFolder(const InEmptyFolder&) = delete;
  InEmptyFolder& operator=(const InEmptyFolder&) = delete;
  ~InEmptyFolder() {
    current_path(before);
    remove_all(folder);
  }

  fs::path before = fs::current_path();
  fs::path folder = fs::temp_directory_path() / ("settings-test-" + std::to_string(getpid()));
};

BOOST_AUTO_TEST_SUITE(settings)

BOOST_AUTO_TEST_CASE(a_switch_takes_the_usual_words_in_any_case) {
  for (const auto& [word, meaning] : {std::pair{"1", "tls=1"},
                                      {"True", "tls=1"},
                                      {"YES", "tls=1"},
                                      {"on\r", "tls=1"},
                                      {"0", "tls=0"},
                                      {"false", "tls=0"},
                                      {" No", "tls=0"},
                                      {"OFF", "tls=0"},
                                      {"Auto", "tls=auto"},
                                      {" \r", "tls=auto"}}) {
    const ScopedVariable variable("ANTIPHON_TLS", word);
    CHECK(has(log_of(), meaning));
  }
  const ScopedVariable transport("ANTIPHON_TRANSPORT", "TCP\r");
  CHECK(has(log_of(), "transport=tcp"));
}

BOOST_AUTO_TEST_CASE(a_time_that_has_no_meaning_is_refused_by_its_name) {
  for (const Timeout time :
       {Timeout(-1s), Timeout(0s), Timeout(std::chrono::duration<double>(NAN))}) {
    CHECK_FAILS(launch_with({.timeout = time}), invalid_argument, "`timeout`");
    CHECK_FAILS(launch_with({.launch_timeout = time}), invalid_argument, "`launch_timeout`");
    CHECK_FAILS(launch_with({.heartbeat_timeout = time}), invalid_argument, "`heartbeat_timeout`");
  }
  CHECK_FAILS(launch_with({.shutdown_timeout = -1s}), invalid_argument, "`shutdown_timeout`");
  for (const char* name : {"ANTIPHON_TIMEOUT", "ANTIPHON_LAUNCH_TIMEOUT",
                           "ANTIPHON_HEARTBEAT_TIMEOUT", "ANTIPHON_SHUTDOWN_TIMEOUT"}) {
    for (const char* time : {"-1", "nan", "-inf", "1,5"}) {
      const ScopedVariable variable(name, time);
      CHECK_FAILS(launch_with({}), invalid_argument, name, time);
    }
  }
  const ScopedVariable at_once("ANTIPHON_SHUTDOWN_TIMEOUT", "0");
  CHECK(!error_of(launch_with({})));
}

BOOST_AUTO_TEST_CASE(a_nul_is_refused_and_shown) {
  const std::string text = "a\0b"s;
  const std::string shown = R"("a\x00b")";
  CHECK_FAILS(launch_with({.trace_directory = text}), invalid_argument, "`trace_directory`", shown);
  CHECK_FAILS(launch_with({.nccl_library = text}), invalid_argument, "`nccl_library`", shown);
  CHECK_FAILS(launch_with({.job_name = text}), invalid_argument, "`job_name`", shown);
  CHECK_FAILS(launch_with({.network_interface = text}), invalid_argument, "`network_interface`",
              shown);
  CHECK_FAILS(
      launch_with(
          {.rank = 1, .world_size = 2, .master_address = "127.0.0.1\0b"s, .master_port = 1}),
      invalid_argument, "`master_address`");
}

BOOST_AUTO_TEST_CASE(the_mailbox_switch_is_known_and_is_checked) {
  {
    const ScopedVariable variable("ANTIPHON_TEST_MAILBOXES", "1");
    const std::string log = log_of();
    CHECK(has(log, "joined a job") && !has(log, "unknown") && !has(log, "mailbox"));
  }
  const ScopedVariable variable("ANTIPHON_TEST_MAILBOXES", "maybe");
  CHECK_FAILS(launch_with({}), invalid_argument, "ANTIPHON_TEST_MAILBOXES");
}

BOOST_AUTO_TEST_CASE(an_unknown_variable_is_named_without_its_value) {
  for (const char* name : {"ANTIPHON_TSL", "antiphon_secret", "ANTIPHON_"}) {
    const ScopedVariable variable(name, "sesame");
    const std::string log = log_of({.log_level = LogLevel::warning});
    CHECK(has(log, name + " is unknown"s) && !has(log, "sesame"));
  }
  CHECK_EQ(log_of({.log_level = LogLevel::warning}), "");
}

BOOST_FIXTURE_TEST_CASE(a_trace_setting_that_reads_as_a_switch_makes_no_folder, InEmptyFolder) {
  for (const char* word : {"0", "off", "No", "false\r", " "}) {
    const ScopedVariable variable("ANTIPHON_TRACE", word);
    CHECK(!error_of(launch_with({})) && !error_of(launch_with({.trace_directory = word})));
  }
  for (const char* word : {"1", "ON"}) {
    const ScopedVariable variable("ANTIPHON_TRACE", word);
    CHECK_FAILS(launch_with({}), invalid_argument, "ANTIPHON_TRACE", "folder");
  }
  CHECK(is_empty(folder));
}

BOOST_FIXTURE_TEST_CASE(a_tilde_is_the_home_folder, InEmptyFolder) {
  const ScopedVariable home("HOME", (folder / "home").c_str());
  const ScopedVariable variable("ANTIPHON_TRACE", "~/traces\r");
  log_of();
  CHECK(exists(folder / "home/traces/antiphon-0-0.json") && !exists(folder / "~"));
  CHECK_FAILS(launch_with({.trace_directory = "~somebody/traces"}), invalid_argument,
              "`trace_directory`");
}

BOOST_FIXTURE_TEST_CASE(a_trace_that_cannot_be_written_is_named_and_ends_no_process,
                        InEmptyFolder) {
  CHECK_FAILS(launch_with({.trace_directory = "/dev/null/trace"}), system, "`trace_directory`",
              "Not a directory");
  CHECK_FAILS(launch_with({.trace_directory = "/proc"}), system, "`trace_directory`", "/proc/");

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny{100, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string log = log_of({.trace_directory = "traces"});
  setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(has(log, "the trace ends here") && has(log, "File too large"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
