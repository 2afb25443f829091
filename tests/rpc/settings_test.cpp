// Secrets, and bad arguments.

#include "tests/rpc/service.hpp"
#include "tests/support/process.hpp"

namespace test {
namespace {

Runtime runtime_with_secret(std::optional<std::string> secret) {
  RuntimeOptions options = service_runtime_options();
  options.secret = std::move(secret);
  return Runtime::standalone(options);
}

BOOST_AUTO_TEST_SUITE(rpc_settings)

BOOST_AUTO_TEST_CASE(a_client_needs_the_services_secret_and_not_the_jobs) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  const std::string& address = service.listener().address();
  const Runtime outsider = runtime_with_secret({});
  for (const auto& secret : std::vector<std::optional<std::string>>{"wrong", job_secret, {}}) {
    const rpc::Channel channel = outsider.connect(address, {.secret = secret});
    for (int attempt = 0; attempt < 2; ++attempt) {
      CHECK_CALL_FAILS(channel.call(echo), mismatch, not_executed, address, "secret");
    }
  }
  CHECK(server.statistics().by_peer.empty());
  for (const auto& own : std::vector<std::optional<std::string>>{"another job's", {}}) {
    const Runtime client = runtime_with_secret(own);
    CHECK(echoes(connect_to(client, address)));
  }
}

BOOST_AUTO_TEST_CASE(the_services_secret_does_not_join_the_job) {
  for (const auto& own : std::vector<std::optional<std::string>>{job_secret, {}}) {
    const Runtime runtime = runtime_with_secret(own);
    const Listener listener = runtime.listen("127.0.0.1:0");
    const rpc::Server server = serve_echo(listener);
    const Runtime client = runtime_with_secret(service_secret);
    CHECK_FAILS(client.join_job({listener.address()}), mismatch, "secret");
    CHECK(!runtime.world().agree(true).get().should_regroup);
  }
}

BOOST_AUTO_TEST_CASE(the_services_secret_must_differ_from_the_jobs) {
  Service service(Where::listener);
  CHECK_FAILS([&] { return service.listener().serve({.secret = job_secret}); }, invalid_argument,
              "secret", "job");
  CHECK_FAILS(
      [&] {
        return service.client_runtime().connect(service.listener().address(),
                                                {.secret = job_secret});
      },
      invalid_argument, "secret", "job");
  const rpc::Server server = service.serve();
  CHECK(echoes(service.connect()));
}

BOOST_AUTO_TEST_CASE(on_loopback_no_secret_is_needed) {
  const Runtime runtime = runtime_with_secret({});
  const Runtime client = runtime_with_secret({});
  const Listener listener = runtime.listen("127.0.0.1:0");
  rpc::Server server = listener.serve();
  server.on(custom, [](const rpc::Request&) { return rpc::Reply(1); });
  CHECK_EQ(client.connect(listener.address()).call(custom).get().value<int>(), 1);
  // A client with a secret does not trust a server that cannot prove it.
  CHECK_CALL_FAILS(connect_to(client, listener.address()).call(custom), mismatch, not_executed,
                   "secret");
}

BOOST_AUTO_TEST_CASE(the_secret_may_come_from_the_environment) {
  const ScopedVariable variable("ANTIPHON_SERVICE_SECRET", service_secret);
  Service service(Where::listener);
  rpc::Server server = service.listener().serve();
  server.on(custom, [](const rpc::Request&) {});
  const Runtime& client = service.client_runtime();
  const std::string& address = service.listener().address();
  client.connect(address).call(custom).get();
  connect_to(client, address).call(custom).get();
  CHECK_CALL_FAILS(client.connect(address, {.secret = "wrong"}).call(custom), mismatch,
                   not_executed, "secret");
}

BOOST_AUTO_TEST_CASE(a_client_may_have_other_settings_than_the_server) {
  Service service(Where::listener);
  const rpc::Server server = service.serve();
  for (const std::size_t inline_bytes : {0U, 65'536U}) {
    RuntimeOptions options = service_runtime_options();
    options.job_name = "another";
    options.heartbeat_timeout = 1h;
    options.inline_bytes = inline_bytes;
    options.backlog_bytes = 1U << 20U;
    options.transport = inline_bytes == 0 ? TransportKind::tcp : TransportKind::automatic;
    const Runtime client = Runtime::standalone(options);
    const rpc::Channel channel = connect_to(client, service.listener().address());
    CHECK(echoes(channel, few) && echoes(channel, 10'000) && echoes(channel, many));
  }
}

ON_LISTENER_AND_GROUP(bad_arguments_of_a_server_are_named) {
  CHECK_FAILS([&] { return service.serve({.max_in_flight_per_client = 0}); }, invalid_argument,
              "max_in_flight_per_client");
  rpc::Server server = service.serve();
  CHECK_FAILS([&] { return service.serve(); }, invalid_argument, "already");
  const rpc::Server moved = std::move(server);
  // NOLINTNEXTLINE(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  CHECK_FAILS([&] { return server.statistics(); }, invalid_argument, "moved");
  CHECK(echoes(service.connect()));
}

ON_LISTENER_AND_GROUP(bad_arguments_of_a_call_are_named) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  Parts too_many;
  for (int index = 0; index < 256; ++index) {
    too_many.add(0);
  }
  CHECK_CALL_FAILS(channel.call(echo, too_many), invalid_argument, not_executed, "255");
  const Buffer null(nullptr, 3, DataType::i32);
  CHECK_CALL_FAILS(channel.call(echo, parts(null)), invalid_argument, not_executed, "null");
  CHECK_CALL_FAILS(channel.call_into(null, echo), invalid_argument, not_executed, "null");
  int value = 0;
  const Buffer on_missing_gpu(&value, 1, DataType::i32, {DeviceType::cuda, 99});
  CHECK_OUTCOME(channel.call(echo, parts(on_missing_gpu)), not_executed);
  CHECK_OUTCOME(channel.call_into(on_missing_gpu, echo), not_executed);
  CHECK_FAILS([&] { return rpc::Reply().add(ConstBuffer(on_missing_gpu)).parts().size(); },
              invalid_argument, "GPU", "owner");
  CHECK(echoes(channel));
  AWAIT(server.statistics().total.pending == 0);
  CHECK_EQ(server.statistics().total.latency.count(), 1U);
}

BOOST_AUTO_TEST_CASE(bad_arguments_of_a_channel_are_named) {
  Service service(Where::listener);
  const Runtime& client = service.client_runtime();
  for (const char* address : {"", "7000", "127.0.0.1", "127.0.0.1:", "127.0.0.1:65536"}) {
    CHECK_FAILS([&] { return client.connect(address); }, invalid_argument, "a host and a port");
  }
  CHECK_FAILS([&] { return client.connect("127.0.0.1:0"); }, invalid_argument, "a port above 0");
  const std::string address = service.listener().address();
  CHECK_FAILS([&] { return connect_to(client, address, {.name = std::string(257, 'x')}); },
              invalid_argument, "name", "256");
  for (const int rank : {-1, 1}) {
    CHECK_FAILS([&] { return client.world().channel(rank); }, invalid_argument, "rank");
  }
  {
    const rpc::Server server = service.serve();
    const rpc::Channel channel = connect_to(client, address, {.name = std::string(256, 'x')});
    CHECK(echoes(channel));
    CHECK_EQ(server.statistics().by_peer.at(0).peer.name, std::string(256, 'x'));
  }
  service.listener().close();
  CHECK_FAILS([&] { return service.serve(); }, invalid_argument, "closed");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
