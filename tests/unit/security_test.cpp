#include "tests/support/check.hpp"
#include "tests/support/process.hpp"
#include "tests/support/sockets.hpp"
#include "transport/tcp/tcp_link.hpp"
#include "transport/tcp/tls.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <future>
#include <latch>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Two TLS links, joined by a relay that records what `near` sends.
class RelayedPair {
 public:
  RelayedPair(const std::string& near_secret, const std::string& far_secret,
              int far_takes_near_for = 0) {
    near.connect(Tls(0, Secret(near_secret)).secure(connect(near_tap_), 1), [] {});
    far.connect(Tls(1, Secret(far_secret)).secure(connect(far_tap_), far_takes_near_for), [] {});
    for (int round = 0; round < 4; ++round) {
      relay();
    }
  }

  void relay(bool flips_a_bit = false) {
    recorded += pass(near_tap_, far_tap_, flips_a_bit);
    pass(far_tap_, near_tap_, false);
    near.on_events(EPOLLIN | EPOLLOUT);
    far.on_events(EPOLLIN | EPOLLOUT);
  }

  TcpLink near;
  TcpLink far;
  std::string recorded;

 private:
  static Descriptor connect(Descriptor& tap) {
    std::array<int, 2> ends{};
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    tap = Descriptor(ends[0]);
    return Descriptor(ends[1]);
  }

  static std::string pass(const Descriptor& from, const Descriptor& to, bool flips_a_bit) {
    std::string bytes(10'000, '\0');
    bytes.resize(static_cast<std::size_t>(
        std::max<ssize_t>(recv(from.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0)));
    if (flips_a_bit) {
      bytes.back() ^= 1;
    }
    CHECK_EQ(send(to.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    return bytes;
  }

  Descriptor near_tap_;
  Descriptor far_tap_;
};

constexpr std::string_view plaintext = "the weights are in the blue drawer";

Frame plaintext_frame() { return {{}, std::as_bytes(std::span(plaintext))}; }

BOOST_AUTO_TEST_SUITE(security)

BOOST_AUTO_TEST_CASE(tls_hides_the_frames_and_refuses_one_that_was_changed) {
  RelayedPair pair("sesame", "sesame");
  BOOST_REQUIRE(pair.near.has_room(0));
  pair.near.send(plaintext_frame());
  pair.relay();
  BOOST_REQUIRE(pair.far.peek() != nullptr);
  CHECK(std::ranges::equal(pair.far.peek()->body, plaintext_frame().body));
  CHECK(pair.recorded.size() > plaintext.size() &&
        pair.recorded.find("drawer") == std::string::npos);
  pair.far.pop();

  pair.near.send(plaintext_frame());
  pair.relay(/*flips_a_bit=*/true);
  BOOST_REQUIRE(pair.far.peek() == nullptr && pair.far.failure() != nullptr);
  CHECK(pair.far.failure()->reason.ends_with("TLS authentication") && !pair.far.failure()->hung_up);
}

BOOST_AUTO_TEST_CASE(tls_refuses_a_large_body_that_was_changed) {
  RelayedPair pair("sesame", "sesame");
  pair.near.send({{}, std::vector<std::byte>(9000)});
  pair.relay(/*flips_a_bit=*/true);
  BOOST_REQUIRE(pair.far.peek() != nullptr);
  CHECK(pair.far.peek()->body.empty());  // The bit is in the body, which has a record of its own.
  pair.far.read_body({});
  BOOST_REQUIRE(pair.far.peek() == nullptr && pair.far.failure() != nullptr);
  CHECK(pair.far.failure()->reason.ends_with("TLS authentication") && !pair.far.failure()->hung_up);
}

BOOST_AUTO_TEST_CASE(a_frame_that_the_tls_handshake_has_read_ahead_needs_no_event) {
  std::array<int, 2> ends{};
  BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  TcpLink client;
  TcpLink server;
  client.connect(Tls(0, Secret("sesame")).secure(Descriptor(ends[0]), 1), [] {});
  server.connect(Tls(1, Secret("sesame")).secure(Descriptor(ends[1]), 0), [] {});
  CHECK(server.peek() == nullptr);
  client.on_events(EPOLLIN);
  BOOST_REQUIRE(client.has_room(0));
  client.send(plaintext_frame());
  server.on_events(EPOLLOUT);
  CHECK(server.peek() != nullptr);
}

BOOST_AUTO_TEST_CASE(tls_fails_with_another_secret_or_another_ranks_key) {
  for (const bool same_secret : {false, true}) {
    RelayedPair pair("sesame", same_secret ? "sesame" : "barley", same_secret ? -1 : 0);
    for (TcpLink* link : {&pair.near, &pair.far}) {
      CHECK(!link->has_room(0) && link->peek() == nullptr && link->failure() != nullptr);
    }
  }
}

/// How many of the TLS records in `wire` have the size of a KeyUpdate message.
int count_key_updates(std::string_view wire) {
  constexpr std::size_t header_bytes = 5;
  constexpr std::size_t key_update_bytes = 5 + 1 + 16;  // The message, its type, and the tag.
  int count = 0;
  while (wire.size() >= header_bytes) {
    const std::size_t bytes =
        (static_cast<unsigned char>(wire[3]) * 256U) + static_cast<unsigned char>(wire[4]);
    count += bytes == key_update_bytes ? 1 : 0;
    wire.remove_prefix(std::min(wire.size(), header_bytes + bytes));
  }
  return count;
}

BOOST_AUTO_TEST_CASE(tls_renews_its_keys_in_both_directions_and_loses_no_byte) {
  std::array<int, 2> ends{};
  BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const std::array streams{Tls(0, Secret("sesame"), 3000).secure(Descriptor(ends[0]), 1),
                           Tls(1, Secret("sesame"), 3000).secure(Descriptor(ends[1]), 0)};
  for (int round = 0; round < 3; ++round) {
    streams[0]->establish();
    streams[1]->establish();
  }
  for (const std::size_t sender : {0U, 1U}) {
    std::vector<std::byte> sent;
    for (int piece = 0; piece < 10; ++piece) {
      const std::vector bytes(1000, static_cast<std::byte>(piece));
      CHECK_EQ(streams[sender]->write({Bytes(bytes), Bytes()}).bytes, bytes.size());
      sent.insert(sent.end(), bytes.begin(), bytes.end());
    }
    std::string wire(20'000, '\0');
    const ssize_t waiting = recv(ends[1 - sender], wire.data(), wire.size(), MSG_PEEK);
    BOOST_REQUIRE(waiting > 0);
    wire.resize(static_cast<std::size_t>(waiting));
    CHECK_EQ(count_key_updates(wire), 3);
    std::vector<std::byte> received(sent.size());
    CHECK_EQ(streams[1 - sender]->read({MutableBytes(received), MutableBytes()}).bytes,
             sent.size());
    CHECK(received == sent);
  }
}

BOOST_AUTO_TEST_CASE(tls_is_refused_where_it_would_protect_nothing) {
  CHECK_FAILS([] { return Runtime::launch({.transport = TransportKind::mpi, .tls = true}); },
              invalid_argument, "ANTIPHON_TLS");
  const auto site = LoopbackSocket::reserve();
  const auto launch = [&](int rank) {
    return Runtime::launch({.transport = TransportKind::tcp,
                            .rank = rank,
                            .world_size = 2,
                            .master_address = "localhost",
                            .master_port = site.port(),
                            .tls = true});
  };
  auto other = std::async(std::launch::async, launch, 1);
  CHECK_FAILS([&] { return launch(0); }, invalid_argument, "TLS", "ANTIPHON_SECRET");
  CHECK_FAILS(other, invalid_argument, "TLS");
}

BOOST_AUTO_TEST_CASE(many_unauthenticated_clients_take_few_descriptors_and_block_no_rank) {
  constexpr std::size_t crowd = 1800;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max<rlim_t>(limit.rlim_cur, 4096);
  BOOST_REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  std::latch gathered(1);
  run_local(2,
            [&](const Group& world, Runtime& runtime) {
              std::deque<LoopbackSocket> strangers;
              if (world.rank() == 0) {
                auto sockets = own_sockets();
                std::erase_if(sockets, [](const OwnSocket& own) { return !own.listens; });
                const std::size_t before = open_descriptors();

                for (std::size_t index = 0; index < crowd; ++index) {
                  strangers.push_back(LoopbackSocket::connect(sockets.at(index % 2).port));
                  strangers.back().write(std::string(index % 3 * 32, 'x'));
                }
                // Connections are accepted in order, so all have been accepted once this one is
                // answered.
                for (const OwnSocket& own : sockets) {
                  const auto last = LoopbackSocket::connect(own.port);
                  last.write(std::string(64, 'x'));
                  CHECK_EQ(last.read_all().size(), 72U);
                }
                CHECK(open_descriptors() <= before + crowd + 512 + 4);
                gathered.count_down();
              }
              gathered.wait();
              if (world.rank() == 0) {
                // Rank 0 opens no connection itself, so that rank 1 has to connect despite the idle
                // clients.
                while (runtime.counters().unmatched_messages == 0) {
                  std::this_thread::yield();
                }
              } else {
                world.send(1, 0).get();
              }
              CHECK_EQ(world.all_reduce(1).get(), 2);
            },
            {.transport = TransportKind::tcp});
}

BOOST_AUTO_TEST_CASE(a_message_above_the_limit_fails_at_both_ends_and_the_next_one_arrives) {
  run_local(
      2,
      [](const Group& world) {
        const std::vector<char> half(50'001);
        if (world.rank() == 0) {
          CHECK_FAILS(world.send(parts(half, half), 1), resource_exhausted, "at most 100000 bytes");
          world.send(half, 1).get();
        } else {
          CHECK_FAILS(world.recv_message(0), resource_exhausted, "ANTIPHON_MAX_MESSAGE_BYTES");
          CHECK_EQ(world.recv_message(0).get().tag(), Tag{0});
        }
      },
      {.max_message_bytes = 100'000});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
