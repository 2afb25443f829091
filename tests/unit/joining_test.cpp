#include "tests/support/check.hpp"
#include "tests/support/memory_store.hpp"
#include "tests/support/sockets.hpp"
#include "transport/bootstrap/host_id.hpp"
#include "transport/bootstrap/store_rendezvous.hpp"
#include "transport/bootstrap/tcp_rendezvous.hpp"
#include "transport/bootstrap/tcp_store.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A store whose `get` replaces `from` by `to` in every value, as a faulty network might.
class AlteringStore final : public Store {
 public:
  AlteringStore(std::string from, std::string to) : from_(std::move(from)), to_(std::move(to)) {}

  bool insert(const std::string& key, const std::string& value) override {
    return values_.insert(key, value);
  }
  std::optional<std::string> get(const std::string& key) override {
    auto value = values_.get(key);
    for (std::size_t at = 0; value && (at = value->find(from_)) != std::string::npos;) {
      value->replace(at, from_.size(), to_);
    }
    return value;
  }

 private:
  MemoryStore values_;
  std::string from_;
  std::string to_;
};

/// Where the ranks of a test meet: a free port, or a store.
class TestRendezvous {
 public:
  explicit TestRendezvous(bool has_store = false)
      : store_(has_store ? std::make_shared<MemoryStore>() : nullptr) {}
  explicit TestRendezvous(std::shared_ptr<Store> store) : store_(std::move(store)) {}

  [[nodiscard]] const LoopbackSocket& socket() const { return socket_; }
  [[nodiscard]] Store& store() const { return *store_; }

  /// Launches a rank on a new thread. The result is the sum of all ranks' numbers.
  [[nodiscard]] std::future<int> start(int rank, int size, RuntimeOptions options = {}) const {
    options.rank = rank;
    options.world_size = size;
    options.master_address = options.master_address.value_or("localhost");
    options.master_port = socket_.port();
    options.network_interface = "lo";  // With a secret, rank 0 would listen on every address.
    options.store = store_;
    return std::async(std::launch::async, [options] {
      const Runtime runtime = Runtime::launch(options);
      return runtime.world().all_reduce(runtime.world().rank()).get();
    });
  }

 private:
  LoopbackSocket socket_ = LoopbackSocket::reserve();
  std::shared_ptr<Store> store_;
};

TcpRendezvousConfig config_for(const TestRendezvous& site, int rank, int size) {
  return {{1, rank, size, ""}, {"localhost", site.socket().port()}, /*one_host=*/true, {}};
}

template <class Test>
void at_a_port_and_at_a_store(Test test) {
  for (const bool has_store : {false, true}) {
    test(TestRendezvous(has_store));
  }
}

BOOST_AUTO_TEST_SUITE(joining)

BOOST_AUTO_TEST_CASE(ranks_start_in_any_order_on_any_transport) {
  at_a_port_and_at_a_store([](const TestRendezvous& site) {
    for (const TransportKind transport : {TransportKind::automatic, TransportKind::tcp}) {
      const RuntimeOptions options{.transport = transport,
                                   .job_name = std::to_string(static_cast<int>(transport))};
      auto second = site.start(2, 3, options);
      CHECK(second.wait_for(20ms) == std::future_status::timeout);
      auto master = site.start(0, 3, options);
      CHECK(site.start(1, 3, options).get() == 3 && master.get() == 3 && second.get() == 3);
    }
  });
}

BOOST_AUTO_TEST_CASE(a_duplicate_rank_is_named) {
  at_a_port_and_at_a_store([](const TestRendezvous& site) {
    std::array ranks{site.start(0, 3), site.start(1, 3), site.start(1, 3)};
    for (auto& rank : ranks) {
      CHECK_EQ(CHECK_FAILS(rank, mismatch, "duplicate rank", "claim to be rank 1"), std::vector{1});
    }
  });
  at_a_port_and_at_a_store([](const TestRendezvous& site) {
    for (auto& rank : std::array{site.start(0, 2), site.start(0, 2)}) {
      CHECK_FAILS(rank, mismatch, "claim to be rank 0");
    }
  });
}

BOOST_AUTO_TEST_CASE(differing_world_sizes_are_named) {
  at_a_port_and_at_a_store([](const TestRendezvous& site) {
    for (auto& rank : std::array{site.start(0, 2), site.start(2, 3)}) {
      CHECK_FAILS(rank, mismatch, "world sizes differ", "rank 0 has 2", "rank 2 has 3");
    }
  });
}

BOOST_AUTO_TEST_CASE(another_protocol_version_is_named) {
  const RankClaim other{.protocol = 999, .rank = 1, .size = 2, .job_name = ""};
  const TestRendezvous port;
  auto master = port.start(0, 2);
  CHECK_FAILS([&] { open_tcp_rendezvous({other, {"localhost", port.socket().port()}, true, {}}); },
              mismatch, "protocol versions differ", "rank 1 has 999");
  CHECK_FAILS(master, mismatch, "protocol versions differ");

  // The key and the encoding are those of the first release.
  const TestRendezvous store(/*has_store=*/true);
  store.store().insert("antiphon//first", "3:9991:11:20:9:process 1");
  CHECK_FAILS(store.start(0, 2), mismatch, "protocol versions differ", "rank 1 has 999");
}

BOOST_AUTO_TEST_CASE(a_rank_that_leaves_after_all_have_arrived_is_named_to_the_others) {
  for (const int leaver : {0, 2}) {
    const TestRendezvous site;
    const auto gather = [&](int rank) {
      const auto rendezvous = open_tcp_rendezvous(config_for(site, rank, 3));
      if (rank == leaver) {
        throw Error(ErrorCode::cancelled, "launch", "it leaves");
      }
      return rendezvous->all_gather("value");
    };
    std::array ranks{std::async(std::launch::async, gather, 0),
                     std::async(std::launch::async, gather, 1),
                     std::async(std::launch::async, gather, 2)};
    for (int rank = 0; auto& result : ranks) {
      if (rank++ != leaver) {
        CHECK_EQ(CHECK_FAILS(result, peer_lost, "left the rendezvous"), std::vector{leaver});
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_rank_that_stops_answering_is_named) {
  MemoryStore store;
  store.insert(StoreKeys("").value(0, 1), RankClaim{1, 1, 2, ""}.encode());
  store.insert(StoreKeys("").done(1), "done");
  const auto rendezvous = open_store_rendezvous(poll_user_store(store), {1, 0, 2, ""}, 10ms);
  CHECK_FAILS([&] { return rendezvous->all_gather("value"); }, timeout, "rank 1 stopped answering");
}

BOOST_AUTO_TEST_CASE(rank_0_can_be_restarted_before_all_have_arrived) {
  const TestRendezvous site;
  TcpRendezvousConfig config = config_for(site, 0, 2);
  config.settings.timeout = 1ms;  // So that the first server does not linger.
  auto first_server = serve_tcp_store(config, "127.0.0.1", "");
  auto other = std::async(std::launch::async, [&] {
    return open_tcp_rendezvous(config_for(site, 1, 2))->all_gather("one");
  });
  const std::string claim = StoreKeys("").value(0, 1);
  while (!first_server->get(claim)) {
    first_server->wait(claim, TimePoint::max());
  }
  first_server.reset();
  const std::vector<std::string> expected{"zero", "one"};
  CHECK_EQ(open_tcp_rendezvous(config_for(site, 0, 2))->all_gather("zero"), expected);
  CHECK_EQ(other.get(), expected);
}

BOOST_AUTO_TEST_CASE(a_rank_that_never_comes_is_named_to_all) {
  at_a_port_and_at_a_store([](const TestRendezvous& site) {
    auto master = site.start(0, 3);
    CHECK(master.wait_for(50ms) == std::future_status::timeout);
    CHECK_EQ(
        CHECK_FAILS(site.start(2, 3, {.launch_timeout = 1s}), timeout, "rank 1 did not arrive"),
        std::vector{1});
    CHECK_FAILS(master, timeout, "rank 1 did not arrive");
  });
  at_a_port_and_at_a_store([](const TestRendezvous& site) {
    CHECK_FAILS(site.start(1, 2, {.launch_timeout = 50ms}), timeout, "rank 0 did not arrive");
  });
}

BOOST_AUTO_TEST_CASE(a_busy_port_is_named) {
  const TestRendezvous site;
  site.socket().listen();
  const std::string port = std::to_string(site.socket().port());
  for (const int rank : {0, 1}) {
    auto launched = site.start(rank, 2);
    const LoopbackSocket caller = site.socket().accept();
    caller.write("SSH-2.0-OpenSSH\r\n");
    CHECK_FAILS(launched, system, port, "in use");
    CHECK_EQ(caller.read_all(), "");
  }
}

BOOST_AUTO_TEST_CASE(a_wrong_secret_or_job_name_is_rejected_and_the_job_still_starts) {
  const TestRendezvous site;
  auto master = site.start(0, 2, {.secret = "sesame"});
  CHECK_FAILS(site.start(1, 2, {.secret = "barley"}), invalid_argument, "a different secret");
  CHECK_FAILS(site.start(1, 2), invalid_argument, "a different secret");
  CHECK_FAILS(site.start(1, 2, {.job_name = "other", .secret = "sesame"}), system,
              "in use by the job");
  const auto silent = LoopbackSocket::connect(site.socket().port());
  CHECK(site.start(1, 2, {.secret = "sesame"}).get() == 1 && master.get() == 1);
}

BOOST_AUTO_TEST_CASE(a_rank_that_is_restarted_before_all_have_come_is_no_duplicate) {
  for (const int first_back : {1, 2}) {
    const TestRendezvous site;
    std::array<int, 2> gate{};
    BOOST_REQUIRE(pipe(gate.data()) == 0);
    const pid_t victim = fork();
    if (victim == 0) {
      char ignored = 0;
      _exit(read(gate[0], &ignored, 1) == 1 ? site.start(1, 3).get() : 1);
    }
    auto master = site.start(0, 3);
    CHECK(write(gate[1], "!", 1) == 1 && master.wait_for(200ms) == std::future_status::timeout);
    kill(victim, SIGKILL);
    waitpid(victim, nullptr, 0);
    close(gate[0]);
    close(gate[1]);
    auto next = site.start(first_back, 3);
    CHECK(next.wait_for(200ms) == std::future_status::timeout);
    CHECK(site.start(3 - first_back, 3).get() == 3 && next.get() == 3 && master.get() == 3);
  }
}

BOOST_AUTO_TEST_CASE(secrets_that_differ_are_named_at_a_store_too) {
  const TestRendezvous site(/*has_store=*/true);
  for (auto& rank : std::array{site.start(0, 2, {.secret = "sesame"}), site.start(1, 2)}) {
    CHECK_FAILS(rank, mismatch, "different secrets");
  }
}

BOOST_AUTO_TEST_CASE(altering_what_decides_on_encryption_fails_the_launch) {
  const std::string machine = HostId::of_this_process().machine;
  using Case = std::array<std::string, 3>;
  for (const auto& [from, to, error] :
       {Case{"tls=auto", "tls=0   ", "settings differ"},
        Case{machine, std::string(machine.size(), 'x'), "altered in transit"}}) {
    const TestRendezvous site(std::make_shared<AlteringStore>(from, to));
    const RuntimeOptions options{.transport = TransportKind::tcp, .secret = "sesame"};
    for (auto& rank : std::array{site.start(0, 2, options), site.start(1, 2, options)}) {
      CHECK_FAILS(rank, mismatch, error);
    }
  }
}

BOOST_AUTO_TEST_CASE(listening_beyond_loopback_needs_a_secret) {
  const TestRendezvous site;
  // An address reserved for documentation, which no host has. Rank 0 only tries to bind it.
  CHECK_FAILS(site.start(0, 2, {.master_address = "203.0.113.1"}), invalid_argument,
              "ANTIPHON_SECRET", "ANTIPHON_INSECURE");
  CHECK_FAILS(site.start(0, 2, {.master_address = "203.0.113.1", .insecure = true}), system,
              "could not listen at 203.0.113.1");
}

BOOST_AUTO_TEST_CASE(a_job_that_its_launcher_puts_on_one_host_meets_on_loopback) {
  const auto port = LoopbackSocket::reserve();
  const auto meet = [&](int rank) {
    return open_tcp_rendezvous(
               {{1, rank, 2, ""}, {"node7.invalid", port.port()}, /*one_host=*/true, {}})
        ->local_address();
  };
  auto master = std::async(std::launch::async, meet, 0);
  CHECK(meet(1) == "127.0.0.1" && master.get() == "127.0.0.1");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
