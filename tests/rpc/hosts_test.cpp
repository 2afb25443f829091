// A server and its client on two hosts. two_hosts.sh starts one rank on each.

#include "tests/rpc/service.hpp"

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(rpc_hosts)

BOOST_AUTO_TEST_CASE(a_client_on_another_host_needs_the_services_secret) {
  const Runtime runtime = Runtime::launch();
  const Group world = runtime.world();
  if (world.rank() == 0) {
    const Listener listener = runtime.listen("0.0.0.0:0");
    CHECK_FAILS([&] { static_cast<void>(listener.serve()); }, invalid_argument,
                "other hosts can reach 0.0.0.0:");
    const rpc::Server server = serve_echo(listener);
    world.send(listener.address(), 1).get();
    world.barrier().get();
    return;
  }
  const Message text = world.recv_message(0).get();
  const std::string address(text.part<char>().begin(), text.part<char>().end());
  CHECK_CALL_FAILS(runtime.connect(address).call(echo), invalid_argument, not_executed,
                   "without a secret");
  const rpc::Channel channel = connect_to(runtime, address);
  CHECK(echoes(channel, few));
  CHECK(echoes(channel, many));
  CHECK_EQ(channel.status().transport, "tcp");
  world.barrier().get();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
