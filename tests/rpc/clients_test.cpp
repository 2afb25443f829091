// Clients that flood, freeze or die must not hold up other clients, or the server's job.

#include "tests/rpc/child_process.hpp"
#include "tests/rpc/service.hpp"
#include "tests/support/sockets.hpp"

#include <array>
#include <atomic>

namespace test {
namespace {

/// The calls of the client that `ChildProcess` starts.
rpc::CallStatistics calls_of_child(const rpc::Server& server) {
  for (const rpc::PeerStatistics& each : server.statistics().by_peer) {
    if (each.peer.name == "child") {
      return each.calls;
    }
  }
  return {};
}

void check_served(const rpc::Channel& channel) {
  for (int round = 0; round < 20; ++round) {
    CHECK(echoes(channel, round % 10 == 0 ? many : few));
  }
}

BOOST_AUTO_TEST_SUITE(rpc_clients)

ON_LISTENER_AND_GROUP(a_flooding_client_holds_only_its_own_share) {
  constexpr std::size_t limit = 3;
  constexpr int flood = 3000;
  HeldCalls held;
  rpc::Server server = service.serve({.max_in_flight_per_client = limit});
  held.attach(server);
  const rpc::Channel flooding = service.connect(0);
  const std::vector<int> padding(900);
  std::vector<Future<Message>> calls(flood);
  for (int index = 0; Future<Message> & call : calls) {
    call = flooding.call(hold, parts(index++, padding));
  }
  AWAIT(held.size() == limit);
  check_served(service.connect(1));
  CHECK_EQ(held.size(), limit);
  // The flood has 10 MB, and the default of `backlog_bytes` is 4 MiB.
  CHECK(service.server_runtime().counters().unmatched_bytes <= 4U << 20U);

  server.on(hold, [](const rpc::Request& request) { return rpc::Reply(request.value<int>()); });
  for (int index = 0; index < static_cast<int>(limit); ++index) {
    held.take().reply.set_value(index);
  }
  for (int index = 0; Future<Message> & call : calls) {
    CHECK_EQ(call.get().value<int>(), index++);
  }
}

ON_LISTENER_AND_GROUP(a_cancelled_flood_leaves_nothing_behind) {
  HeldCalls held;
  rpc::Server server = service.serve({.max_in_flight_per_client = 1});
  held.attach(server);
  const rpc::Channel channel = service.connect();
  const std::vector<int> padding(900);
  std::vector<Future<Message>> calls(3000);
  for (Future<Message>& call : calls) {
    call = channel.call(hold, parts(padding));
  }
  const HeldCall taken = held.take();
  for (; !calls.empty(); calls.pop_back()) {
    calls.back().cancel();
    CHECK_FAILS(calls.back(), cancelled);
  }
  CHECK(echoes(channel));
  CHECK_EQ(held.size(), 0U);
  CHECK_EQ(service.server_runtime().counters().unmatched_messages, 0U);
}

ON_LISTENER_AND_GROUP(a_client_that_drops_its_futures_is_still_served) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  for (int round = 0; round < 100; ++round) {
    static_cast<void>(channel.call(echo, parts(numbers(round % 10 == 0 ? many : few, round))));
  }
  AWAIT(channel.statistics().total.succeeded == 100);
  CHECK_EQ(service.client_runtime().counters().unmatched_messages, 0U);
}

BOOST_AUTO_TEST_CASE(a_client_that_never_reads_its_replies_delays_nobody) {
  const auto rows = std::make_shared<const std::vector<int>>(10 * many);
  Service service(Where::listener);
  HeldCalls held;
  std::atomic<int> disconnections = 0;
  rpc::Server server =
      service.serve({.max_in_flight_per_client = 4,
                     .on_disconnect = [&](const rpc::Peer&) { ++disconnections; }});
  held.attach(server);
  ChildProcess child("holding_client", service.listener().address());
  AWAIT(held.size() == 4);
  child.freeze();
  for (int index = 0; index < 4; ++index) {
    rpc::Reply reply;
    reply.add(*rows, rows);
    held.take().reply.set_value(std::move(reply));
  }
  const rpc::Channel channel = service.connect();
  check_served(channel);
  // The unsent replies count against the client's limit.
  CHECK_EQ(calls_of_child(server).pending, 4U);
  CHECK_EQ(held.size(), 0U);

  child.kill();
  AWAIT(disconnections == 1 && rows.use_count() == 1 && server.statistics().total.pending == 0);
  CHECK_EQ(server.statistics().total.unknown, 4U);
  AWAIT(service.server_runtime().counters().unmatched_messages == 0);
  check_served(channel);
}

BOOST_AUTO_TEST_CASE(a_client_that_freezes_at_any_point_delays_nobody_and_can_go_on) {
  Service service(Where::listener);
  rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  const ChildProcess child("busy_client", service.listener().address());
  for (int round = 0; round < 6; ++round) {
    const std::uint64_t before = calls_of_child(server).succeeded;
    AWAIT(calls_of_child(server).succeeded > before);
    service.server_runtime().timer().sleep_for(round * 700us).get();
    child.freeze();
    CHECK(echoes(channel, few) && echoes(channel, many));
    child.thaw();
  }
  child.freeze();
  // The timeout bounds the wait for a frozen client.
  CHECK(server.drain(20ms).wait_for(wait_limit / 4));
}

BOOST_AUTO_TEST_CASE(connections_that_stop_half_way_keep_no_client_out) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  const std::string& address = service.listener().address();
  std::vector<LoopbackSocket> stuck;
  for (std::size_t bytes = 0; bytes < 100; ++bytes) {
    stuck.push_back(LoopbackSocket::connect(std::stoi(address.substr(address.find(':') + 1))));
    stuck.back().write(std::string(bytes, 'x'));
  }
  check_served(service.connect());
}

BOOST_AUTO_TEST_CASE(clients_are_not_members_of_the_servers_job) {
  SharedList<std::string> warnings;
  RuntimeOptions options = service_runtime_options();
  options.log = [&](const LogEntry& entry) { warnings.add(entry.text); };
  options.log_level = LogLevel::warning;
  std::vector<Runtime> ranks = launch_ranks(3, options);
  const Group first = ranks[0].world();
  const Group second = ranks[1].world();
  const Group third = ranks[2].world();
  const Listener listener = ranks[0].listen("127.0.0.1:0");
  const rpc::Server server = serve_echo(listener);
  const Runtime outsider = Runtime::standalone(service_runtime_options());
  const rpc::Channel channel = connect_to(outsider, listener.address());
  Future<Message> receive = first.recv_message(any_source, any_tag);

  ChildProcess child("busy_client", listener.address());
  AWAIT(calls_of_child(server).succeeded > 0);
  CHECK(when_all(first.all_reduce(1), second.all_reduce(1), third.all_reduce(1)).get() ==
        std::tuple(3, 3, 3));
  child.kill();
  AWAIT(calls_of_child(server).succeeded == 0);
  CHECK(std::get<0>(when_all(first.agree(true), second.agree(true), third.agree(true)).get()) ==
        Decision{.ok = true, .should_regroup = false});
  for (const Runtime& rank : ranks) {
    CHECK_EQ(rank.counters().ranks_lost, 0U);
  }
  CHECK_EQ(std::ranges::count_if(
               warnings.get(),
               [](const std::string& text) { return text.find("was lost") != std::string::npos; }),
           0);
  CHECK(!receive.ready());
  receive.cancel();

  // The job's own losses and regroups do not reach the clients.
  CHECK(echoes(channel));
  ranks[2].shutdown_as_failed(0s);
  const auto [regrouped, regrouped_second] = when_all(first.regroup(), second.regroup()).get();
  CHECK(regrouped.group.size() == 2 && regrouped.joined.empty());
  CHECK_EQ(regrouped.left, std::vector{2});
  first.abort("the old world");
  CHECK(echoes(channel));
  CHECK_EQ(channel.status().restarts, 0U);
  CHECK_EQ(outsider.counters().ranks_lost, 0U);
}

BOOST_AUTO_TEST_CASE(one_port_serves_newcomers_and_clients) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  const rpc::Channel before = service.connect();
  CHECK(echoes(before));
  // A runtime that is a client already can still join.
  Future<Group> joined = service.client_runtime().join_job({service.listener().address()});
  const Group founder = service.server_runtime().world().regroup({.min_size = 2}).get().group;
  const Group newcomer = joined.get();
  CHECK(when_all(founder.all_reduce(1), newcomer.all_reduce(1)).get() == std::tuple(2, 2));
  CHECK(echoes(before) && echoes(service.connect(0)) && echoes(service.connect(1)));

  rpc::Server on_group = newcomer.serve();
  on_group.on(custom, [](const rpc::Request& request) { return rpc::Reply(*request.peer().rank); });
  CHECK_EQ(founder.channel(1).call(custom).get().value<int>(), 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
