// Connecting, reconnecting and disconnecting.

#include "tests/rpc/child_process.hpp"
#include "tests/rpc/service.hpp"
#include "tests/support/process.hpp"
#include "tests/support/sockets.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace test {
namespace {

/// A client's runtime, and an address at which nobody listens yet.
struct ClientAlone {
  LoopbackSocket port = LoopbackSocket::reserve();
  std::string address = "127.0.0.1:" + std::to_string(port.port());
  Runtime client = Runtime::standalone(service_runtime_options());
};

BOOST_AUTO_TEST_SUITE(rpc_connections)

ON_LISTENER_AND_GROUP(the_status_names_the_transport) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  CHECK(echoes(channel));
  const char* chosen = std::getenv("ANTIPHON_TRANSPORT");  // NOLINT(concurrency-mt-unsafe)
  CHECK_EQ(channel.status().transport, chosen != nullptr ? chosen : "shm");
  CHECK(channel.status().is_connected && channel.status().restarts == 0);
}

BOOST_AUTO_TEST_CASE(a_channel_connects_before_its_first_call) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  AWAIT(channel.status().is_connected);
}

ON_LISTENER_AND_GROUP(calls_wait_for_serve_and_for_their_handler) {
  const rpc::Channel channel = service.connect();
  Future<Message> small_call = channel.call(echo, parts(1));
  Future<Message> large_call = channel.call(custom, parts(numbers(many, 0)));
  CHECK(!small_call.wait_for(20ms));
  rpc::Server server = service.serve();
  CHECK_EQ(small_call.get().value<int>(), 1);
  server.on(custom,
            [](const rpc::Request& request) { return rpc::Reply(request.part<int>().size()); });
  // The wait for a handler lasts one second, which a very busy machine can exceed.
  if (const Result<Message> result = large_call.result()) {
    CHECK_EQ(result.value().value<std::size_t>(), many);
  } else {
    CHECK_ERROR(result.error(), unsupported);
    CHECK(server.statistics().total.latency.sum() >= 900ms);
  }
}

BOOST_FIXTURE_TEST_CASE(a_client_may_start_before_the_port_is_open, ClientAlone) {
  const rpc::Channel channel = connect_to(client, address);
  Future<Message> call = channel.call(echo, parts(1));
  Future<Message> cancelled = channel.call(echo);
  CHECK_CALL_FAILS(channel.call(echo, {}, {.timeout = 20ms}), timeout, not_executed, address);
  cancelled.cancel();
  CHECK_CALL_FAILS(cancelled, cancelled, not_executed);
  CHECK(!channel.status().is_connected && channel.status().transport.empty());

  const Runtime runtime = Runtime::standalone(service_runtime_options());
  const Listener listener = runtime.listen(address);
  const rpc::Server server = serve_echo(listener);
  CHECK_EQ(call.get().value<int>(), 1);
  CHECK_EQ(channel.status().restarts, 0U);
  AWAIT(server.statistics().total.pending == 0);
  CHECK_EQ(server.statistics().total.latency.count(), 1U);
}

BOOST_FIXTURE_TEST_CASE(the_timeout_of_a_channel_is_the_default_of_its_calls, ClientAlone) {
  const rpc::Channel channel = connect_to(client, address, {.timeout = 10ms});
  Future<Message> call = channel.call(echo);
  CHECK(call.wait_for(wait_limit / 2));
  CHECK_CALL_FAILS(call, timeout, not_executed);
  Future<Message> patient = channel.call(echo, {}, {.timeout = 1h});
  CHECK(!patient.wait_for(30ms));
  client.shutdown();
  CHECK_CALL_FAILS(patient, shutdown, not_executed);
}

BOOST_FIXTURE_TEST_CASE(a_call_need_not_wait_for_the_server, ClientAlone) {
  const rpc::Channel channel =
      connect_to(client, address, {.timeout = no_timeout, .wait_for_server = false});
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK_ERROR(CHECK_OUTCOME(channel.call(echo), not_executed), peer_lost, address,
                "Connection refused");
  }
  const Runtime runtime = Runtime::standalone(service_runtime_options());
  const Listener listener = runtime.listen(address);
  CHECK_OUTCOME(channel.call(echo), not_executed);
  const rpc::Server server = serve_echo(listener);
  CHECK(echoes(channel));
}

BOOST_FIXTURE_TEST_CASE(a_port_that_never_answers_holds_up_nothing_else, ClientAlone) {
  port.listen();
  const rpc::Channel silent = connect_to(client, address);
  Future<Message> call = silent.call(echo);
  CHECK_CALL_FAILS(silent.call(echo, {}, {.timeout = 20ms}), timeout, not_executed);
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  CHECK(echoes(connect_to(client, service.listener().address())));
  client.shutdown();
  CHECK_CALL_FAILS(call, shutdown, not_executed);
}

BOOST_FIXTURE_TEST_CASE(a_channel_finds_the_successor_of_a_killed_server, ClientAlone) {
  const rpc::Channel channel = connect_to(client, address);
  for (std::uint64_t round = 0; round < 3; ++round) {
    Future<Message> early = channel.call(echo, parts(round));
    ChildProcess child("echo_server", address);
    CHECK_EQ(early.get().value<std::uint64_t>(), round);
    CHECK(echoes(channel, many));
    CHECK_EQ(channel.status().restarts, round);

    Future<Message> in_flight = channel.call(hold);
    // A count of 2 would mean that the previous round's call was repeated.
    CHECK_EQ(channel.call(custom).get().value<std::size_t>(), 1U);
    child.kill();
    CHECK_CALL_FAILS(in_flight, peer_lost, unknown, address);
    AWAIT(!channel.status().is_connected);
  }
  CHECK_EQ(client.counters().ranks_lost, 0U);
}

BOOST_FIXTURE_TEST_CASE(a_deadline_holds_while_the_server_is_frozen, ClientAlone) {
  const ChildProcess child("echo_server", address);
  const rpc::Channel channel = connect_to(client, address);
  CHECK(echoes(channel, many));
  child.freeze();
  for (const std::size_t count : {few, 10 * many}) {
    const std::vector<int> request(count);
    Future<Message> call = channel.call(echo, parts(request), {.timeout = 20ms});
    CHECK(call.wait_for(wait_limit / 4));
    CHECK_FAILS(call, timeout);
  }
  child.thaw();
  CHECK(echoes(channel, many));
  CHECK_EQ(channel.status().restarts, 0U);
  AWAIT(client.counters().unmatched_messages == 0);
}

BOOST_AUTO_TEST_CASE(connected_clients_do_not_need_the_port) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  const std::string address = service.listener().address();
  CHECK(echoes(channel));
  service.listener().close();
  CHECK(echoes(channel, many));
  CHECK_OUTCOME(
      connect_to(service.client_runtime(1), address, {.wait_for_server = false}).call(echo),
      not_executed);
}

BOOST_AUTO_TEST_CASE(a_client_without_a_name_is_known_by_its_process) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  const rpc::Channel channel = connect_to(service.client_runtime(), service.listener().address());
  CHECK(echoes(channel));
  const std::string name = server.statistics().by_peer.at(0).peer.name;
  CHECK(name.find(std::to_string(getpid())) != std::string::npos);
  CHECK(name.find("127.0.0.1") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(the_last_handle_disconnects_and_the_server_is_told_once) {
  Service service(Where::listener);
  SharedList<rpc::Peer> gone;
  rpc::Server server =
      service.serve({.on_disconnect = [&](const rpc::Peer& peer) { gone.add(peer); }});
  server.on(custom, [](const rpc::Request& request) { return rpc::Reply(request.peer().id); });
  std::vector<std::uint64_t> ids;
  for (std::size_t round = 0; round < 2; ++round) {
    std::optional<rpc::Channel> original = service.connect();
    std::optional<rpc::Channel> copy = original;
    ids.push_back(original->call(custom).get().value<std::uint64_t>());
    original.reset();
    CHECK_EQ(copy->call(custom).get().value<std::uint64_t>(), ids.back());
    CHECK_EQ(gone.get().size(), round);
    copy.reset();
    AWAIT(gone.get().size() > round);
    CHECK(gone.get().back().id == ids.back() && gone.get().back().name == "client 0");
  }
  CHECK(ids[0] != ids[1]);
  CHECK(server.statistics().by_peer.empty());
}

BOOST_AUTO_TEST_CASE(a_killed_client_stops_its_handlers) {
  Service service(Where::listener);
  HeldCalls held;
  std::atomic<int> disconnections = 0;
  rpc::Server server =
      service.serve({.max_in_flight_per_client = 1, .on_disconnect = [&](const rpc::Peer&) {
                       ++disconnections;
                       throw std::runtime_error("must not end the server");
                     }});
  held.attach(server);
  ChildProcess child("holding_client", service.listener().address());
  const HeldCall taken = held.take();
  child.kill();
  AWAIT(taken.is_stopped() && disconnections == 1);
  CHECK(echoes(service.connect()));
  CHECK_EQ(held.size(), 0U);
}

BOOST_AUTO_TEST_CASE(many_connections_leave_no_descriptors_threads_or_memory) {
  constexpr int rounds = ANTIPHON_SANITIZED ? 50 : 400;
  Service service(Where::listener);
  std::atomic<int> connected = 0;
  const rpc::Server server =
      service.serve({.on_disconnect = [&](const rpc::Peer&) { --connected; }});
  const auto heap_after = [&](int count) {
    for (int round = 0; round < count; ++round) {
      ++connected;
      CHECK(echoes(service.connect(), round % 2 == 0 ? few : many / 100));
    }
    AWAIT(connected == 0);
    return heap_bytes();
  };
  heap_after(2);
  const std::size_t descriptors = open_descriptors();
  const std::size_t threads = library_threads();
  const std::size_t early = heap_after(rounds);
  const std::size_t growth = std::max(heap_after(rounds), early) - early;
  BOOST_TEST_MESSAGE("each connection leaves " << growth / rounds << " bytes");
  // Under a sanitizer, too few rounds run to fill the library's bounded records.
  CHECK(ANTIPHON_SANITIZED || growth / rounds < 256);

  // Channels that are dropped while they connect.
  for (int round = 0; round < 50; ++round) {
    static_cast<void>(service.connect());
  }
  AWAIT(open_descriptors() <= descriptors + 4 && library_threads() <= threads + 4);
  AWAIT(server.statistics().by_peer.empty());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
