// Newcomers that are turned away or give up, and calls with bad arguments.

#include "actors/protocol/frames.hpp"
#include "tests/elastic/members.hpp"
#include "tests/support/memory_store.hpp"
#include "tests/support/process.hpp"
#include "tests/support/sockets.hpp"
#include "transport/bootstrap/join_client.hpp"

#include <sys/resource.h>

#include <set>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

void check_undisturbed(TestJob& job) {
  const auto decisions = job.run([](const Member& member) { return member.group.agree(true); });
  CHECK(decisions.front() == Decision{.ok = true, .should_regroup = false});
  CHECK_EQ(job.run([](const Member& member) { return member.group.all_reduce(1); }).front(),
           job.size());
}

std::optional<Error> join_error(TestJob& job, const std::function<void(RuntimeOptions&)>& change) {
  RuntimeOptions options = elastic_options();
  change(options);
  const Runtime newcomer = Runtime::standalone(options);
  return error_of(newcomer.join_job({job[0].listener.address()}));
}

BOOST_AUTO_TEST_SUITE(elastic_refusals)

BOOST_AUTO_TEST_CASE(a_newcomer_is_told_how_it_differs) {
  TestJob job(2);
  CHECK_ERROR(join_error(job, [](RuntimeOptions& own) { own.secret = "another"; }), mismatch,
              "join_job", job[0].listener.address(), "has a different secret");
  CHECK_ERROR(join_error(job, [](RuntimeOptions& own) { own.job_name = "other\njob"; }), mismatch,
              R"(the job has no name, but the newcomer has the name "other\njob")");
  CHECK_ERROR(join_error(job, [](RuntimeOptions& own) { own.inline_bytes = 64; }), mismatch,
              "the settings differ", "inline_bytes=4096", "inline_bytes=64");
  CHECK_ERROR(join_error(job, [](RuntimeOptions& own) { own.max_message_bytes = 64; }), mismatch,
              "the settings differ", "max_message_bytes=64");

  JoinClient later_release(
      {Secret(elastic_options().secret.value_or("")), {protocol_version + 1, "", ""}, 1min},
      std::make_shared<PortOpener>(PortOpener::Config{}), [&] {
        return std::vector{
            split_host_and_port(job[0].listener.address()).value_or(SocketAddress())};
      });
  CHECK_FAILS([&] { return later_release.run(); }, mismatch, "a different release of Antiphon");
  check_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(a_job_without_a_secret_admits_no_newcomer) {
  RuntimeOptions options = elastic_options();
  options.secret.reset();
  TestJob job(1, options);
  CHECK_ERROR(join_error(job, [](RuntimeOptions&) {}), mismatch, "secret");
  check_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(a_newcomer_that_cannot_be_linked_to_is_told_why) {
  RuntimeOptions options = elastic_options();
  options.transport = TransportKind::shm;
  TestJob job(2, options);
  const ScopedVariable host("ANTIPHON_HOST_ID", "elsewhere");
  const Runtime newcomer = Runtime::standalone(options);
  Future<Group> joined = newcomer.join_job({job[1].listener.address()});
  job.await_change();
  CHECK(job.regroup().joined.empty());
  CHECK_FAILS(joined, invalid_argument, "the transport is shm", "cannot share memory");
  check_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(connections_that_stop_half_way_keep_nobody_out) {
  TestJob job(2);
  const int port = split_host_and_port(job[0].listener.address()).value_or(SocketAddress()).port;
  std::vector<LoopbackSocket> stuck;
  for (std::size_t bytes = 0; bytes < 100; ++bytes) {
    stuck.push_back(LoopbackSocket::connect(port));
    stuck.back().write(std::string(bytes, 'x'));
  }
  check_undisturbed(job);
  job.admit();
  check_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(a_newcomer_that_gives_up_is_dropped_at_once) {
  RuntimeOptions options = elastic_options();
  options.heartbeat_timeout = no_timeout;
  for (const TransportKind transport : {TransportKind::shm, TransportKind::tcp}) {
    options.transport = transport;
    TestJob job(2, options);
    const Runtime newcomer = Runtime::standalone(options);
    for (int attempt = 0; attempt < 10; ++attempt) {
      Future<Group> joined = newcomer.join_job({job[attempt % 2].listener.address()});
      job.await_change();
      joined.cancel();
      CHECK_FAILS(joined, cancelled, "join_job", "was cancelled while");
      // The regroup may still admit the name of that attempt. The next one then drops it.
      while (job.regroup().group.size() > 2) {
        job.await_change();
      }
      check_undisturbed(job);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_hundred_newcomers_at_once_are_admitted_up_to_the_limit) {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  TestJob job(2);
  std::vector<Runtime> newcomers;
  std::vector<Future<Group>> joins;
  for (int index = 0; index < 100; ++index) {
    RuntimeOptions options = elastic_options();
    options.secret = index % 10 == 0 ? "wrong" : options.secret;
    newcomers.push_back(Runtime::standalone(options));
    joins.push_back(newcomers.back().join_job({job[0].listener.address()}));
  }
  CHECK_EQ(job.regroup({.min_size = 12, .max_size = 12}).joined.size(), 10U);
  auto sums = job.start([](const Member& member) { return member.group.all_reduce(1); });
  std::set<int> ranks;
  for (int refused = 0; refused < 10 || ranks.size() < 10;) {
    auto first = when_any(std::move(joins)).get();
    joins = std::move(first.futures);
    if (auto result = joins[first.index].result()) {
      ranks.insert(result.value().rank());
      sums.push_back(result.value().all_reduce(1));
    } else {
      CHECK_ERROR(result.error(), mismatch, "secret");
      ++refused;
    }
    joins.erase(joins.begin() + static_cast<std::ptrdiff_t>(first.index));
  }
  CHECK_EQ(when_all(std::move(sums)).get(), std::vector(12, 12));
  newcomers.clear();
  for (Future<Group>& waiting : joins) {
    CHECK_FAILS(waiting, shutdown);
  }
}

BOOST_AUTO_TEST_CASE(a_join_that_times_out_says_what_it_was_waiting_for) {
  const Member newcomer(elastic_options());
  const auto check_timeout = [&](const auto& members, const std::string& words) {
    std::optional<Error> error;
    // On a busy machine, a short timeout may pass before the first answer.
    for (Duration timeout = 10ms; timeout < 1min; timeout *= 4) {
      error = error_of(newcomer.runtime.join_job(members, {.timeout = timeout}));
      if (error && error->reason().find(words) != std::string::npos) {
        break;
      }
    }
    CHECK_ERROR(error, timeout, words);
  };
  const LoopbackSocket port = LoopbackSocket::reserve();
  const std::string closed = "127.0.0.1:" + std::to_string(port.port());
  check_timeout(std::vector{closed}, closed + ": Connection refused");
  const Member idle(elastic_options());
  check_timeout(std::vector{idle.listener.address()}, idle.listener.address() + " for a `regroup`");
  // As with a mistyped job name, the store has only the newcomer's own address.
  const std::shared_ptr<Store> store = std::make_shared<MemoryStore>();
  newcomer.listener.publish(*store);
  check_timeout(store, "to publish its address in the store, under antiphon//listeners/");
}

BOOST_AUTO_TEST_CASE(bad_arguments_are_named) {
  const Runtime without_secret = Runtime::standalone();
  CHECK_FAILS(without_secret.join_job({"127.0.0.1:1"}), invalid_argument, "ANTIPHON_SECRET");
  CHECK_EQ(without_secret.world().regroup().get().group.size(), 1);

  TestJob job(2);
  const Runtime runtime = Runtime::standalone(elastic_options());
  for (const char* address : {"", "7000", "127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", "::1:7000",
                              "tcp://127.0.0.1:7000", "127.0.0.1:-1"}) {
    CHECK_FAILS([&] { return runtime.listen(address); }, invalid_argument, "a host and a port");
    CHECK_FAILS(runtime.join_job({address}), invalid_argument, "a host and a port");
  }
  CHECK_FAILS(runtime.join_job({"127.0.0.1:0"}), invalid_argument, "a port above 0");
  CHECK_FAILS(runtime.join_job(std::vector<std::string>()), invalid_argument, "empty");
  CHECK_FAILS(runtime.join_job(std::shared_ptr<Store>()), invalid_argument, "null");
  CHECK_FAILS([&] { return runtime.listen(job[0].listener.address()); }, system, "in use");
  CHECK_FAILS(job[1].runtime.join_job({job[0].listener.address()}), invalid_argument,
              "belongs to a job already");
  CHECK_FAILS(runtime.world().regroup({.min_size = 0}), invalid_argument, "`min_size` is 0");
  CHECK_FAILS(runtime.world().regroup({.min_size = 513}), invalid_argument, "expected 1 to 512");
  CHECK_FAILS(runtime.world().regroup({.min_size = 3, .max_size = 2}), invalid_argument,
              "`max_size` is 2");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
