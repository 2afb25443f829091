#include "tests/rpc/child_process.hpp"

#include "tests/rpc/service.hpp"

#include <spawn.h>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

namespace test {

ChildProcess::ChildProcess(const std::string& role, const std::string& address) {
  std::array<std::string, 4> words{"rpc_tests", "--run_test=rpc_children/" + role, "--", address};
  const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(),
                                       words[3].data(), nullptr};
  BOOST_REQUIRE(posix_spawn(&id_, "/proc/self/exe", nullptr, nullptr, arguments.data(), environ) ==
                0);
}

void ChildProcess::freeze() const {
  int status = 0;
  BOOST_REQUIRE(::kill(id_, SIGSTOP) == 0 && waitpid(id_, &status, WUNTRACED) == id_ &&
                WIFSTOPPED(status));
}

void ChildProcess::thaw() const { BOOST_REQUIRE(::kill(id_, SIGCONT) == 0); }

void ChildProcess::kill() noexcept {
  if (const pid_t id = std::exchange(id_, 0); id > 0) {
    ::kill(id, SIGKILL);
    waitpid(id, nullptr, 0);
  }
}

namespace {

/// The fixture of each role.
struct ChildRole {
  ChildRole() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

  std::string address = boost::unit_test::framework::master_test_suite().argv[1];
  Runtime runtime = Runtime::standalone(service_runtime_options());
};

BOOST_FIXTURE_TEST_SUITE(rpc_children, ChildRole, *boost::unit_test::disabled())

BOOST_AUTO_TEST_CASE(echo_server) {
  const Listener listener = runtime.listen(address);
  HeldCalls held;
  rpc::Server server = serve_echo(listener);
  held.attach(server);
  server.on(custom, [&](const rpc::Request&) { return rpc::Reply(held.size()); });
  server.ended().get();
}

BOOST_AUTO_TEST_CASE(holding_client) {
  const rpc::Channel channel = connect_to(runtime, address, {.name = "child"});
  std::vector<Future<Message>> calls(100);
  for (Future<Message>& call : calls) {
    call = channel.call(hold);
  }
  when_all(std::move(calls)).get();
  runtime.timer().sleep_for(no_timeout).get();
}

BOOST_AUTO_TEST_CASE(busy_client) {
  const rpc::Channel channel = connect_to(runtime, address, {.name = "child"});
  const std::vector<int> request(4 * many);
  for (;;) {
    channel.call(echo, parts(request)).get();
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
