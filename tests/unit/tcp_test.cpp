#include "tests/support/check.hpp"
#include "tests/support/process.hpp"
#include "tests/support/sockets.hpp"
#include "transport/tcp/address.hpp"
#include "transport/tcp/tcp_link.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <barrier>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// The two ends of a connection.
struct LinkPair {
  LinkPair() {
    const auto listener = LoopbackSocket::reserve();
    listener.listen();
    const auto connect = [](TcpLink& link, LoopbackSocket end) {
      Descriptor socket(end.release());
      tune_for_frames(socket, /*is_loopback=*/true);
      link.connect(std::make_unique<ByteStream>(std::move(socket)), [] {});
    };
    connect(near, LoopbackSocket::connect(listener.port()));
    connect(far, listener.accept());
  }

  const Frame& next_frame() {
    while (true) {
      near.on_events(EPOLLOUT);
      far.on_events(EPOLLIN);
      if (const Frame* frame = far.peek()) {
        return *frame;
      }
    }
  }

  TcpLink near;
  TcpLink far;
};

std::size_t count_sockets(bool listening) {
  return static_cast<std::size_t>(
      std::ranges::count(own_sockets(), listening, &OwnSocket::listens));
}

BOOST_AUTO_TEST_SUITE(tcp_links)

BOOST_AUTO_TEST_CASE(a_large_body_is_read_straight_into_its_destination_or_dropped) {
  LinkPair pair;
  const std::vector<int> data = numbers(max_body_bytes / sizeof(int), 1);
  std::vector<int> place(data.size());
  const Frame large{object_bytes(data[0]), std::as_bytes(std::span(data))};

  pair.near.send(large);
  CHECK_EQ(pair.next_frame().unread_bytes, max_body_bytes);
  pair.far.read_body(std::as_writable_bytes(std::span(place)));
  CHECK(static_cast<const void*>(pair.next_frame().body.data()) == place.data() && place == data);
  pair.far.pop();

  pair.near.send(large);
  pair.next_frame();
  pair.far.read_body(std::as_writable_bytes(std::span(place)));
  pair.far.release_destination();
  std::ranges::fill(place, 0);
  pair.next_frame();
  pair.far.pop();
  CHECK_EQ(place, std::vector(data.size(), 0));

  pair.near.send(large);
  pair.next_frame();
  pair.far.pop();
  while (!pair.near.has_room(0)) {
    pair.near.on_events(EPOLLOUT);
    pair.far.on_events(EPOLLIN);
    CHECK(pair.far.peek() == nullptr);
  }
  pair.near.send({object_bytes(data[1]), {}});
  CHECK(std::ranges::equal(pair.next_frame().header, object_bytes(data[1])));
}

BOOST_AUTO_TEST_CASE(an_unsent_body_is_read_from_the_callers_buffer_until_it_is_copied) {
  for (const bool taken_back : {false, true}) {
    LinkPair pair;
    std::vector<std::byte> data(max_tcp_body_bytes);
    std::size_t frames = 1;
    while (!pair.near.send_in_place({{}, data})) {
      ++frames;
    }
    if (taken_back) {
      pair.near.copy_unsent();
    }
    data.back() = std::byte{1};
    for (; frames > 0; --frames) {
      pair.next_frame();
      pair.far.read_body({});
      CHECK_EQ(pair.next_frame().body.back() == std::byte{1}, frames == 1 && !taken_back);
      pair.far.pop();
    }
  }
}

BOOST_AUTO_TEST_CASE(frames_of_any_size_arrive_whole_when_the_kernel_is_full) {
  LinkPair pair;
  const std::vector<int> data = numbers(max_body_bytes / sizeof(int), 2);
  const auto frame_of = [&](std::size_t index) {
    const Bytes all = std::as_bytes(std::span(data));
    return Frame{all.subspan(index, index % (max_header_bytes + 1)),
                 all.first(index * index * 37 % (index % 3 == 0 ? all.size() : 20'000))};
  };
  for (std::size_t sent = 0, taken = 0; taken < 1500; ++taken) {
    while (pair.near.has_room(frame_of(sent).body.size())) {
      pair.near.send(frame_of(sent++));
    }
    if (pair.next_frame().unread_bytes > 0) {
      pair.far.read_body({});
    }
    const Frame& frame = pair.next_frame();
    CHECK(std::ranges::equal(frame.header, frame_of(taken).header) &&
          std::ranges::equal(frame.body, frame_of(taken).body));
    pair.far.pop();
  }
}

BOOST_AUTO_TEST_CASE(connections_are_made_on_first_use_and_on_loopback_alone) {
  std::barrier barrier(4);
  const std::size_t inherited = count_sockets(false);
  const auto expect = [&](std::size_t connections) {
    barrier.arrive_and_wait();
    CHECK(count_sockets(true) == 4 && count_sockets(false) == inherited + (2 * connections));
    CHECK(std::ranges::all_of(own_sockets(), is_loopback, &OwnSocket::address));
    barrier.arrive_and_wait();
  };
  run_local(4,
            [&](const Group& world) {
              expect(0);
              if (world.rank() == 1) {
                world.recv(0, 3).get();
              } else if (world.rank() == 3) {
                CHECK(world.send(0, 1).result().ok());
              }
              // Both ranks may have connected. The redundant connection soon closes.
              while (count_sockets(false) != inherited + 2) {
                std::this_thread::yield();
              }
              expect(1);
            },
            {.transport = TransportKind::tcp});
  run_local(2, [](const Group& /*world*/) { CHECK_EQ(count_sockets(true), 0U); });
}

/// Rank 0 sends a large message and then a small one. Returns 'L' or 's' for the last to arrive.
char last_to_arrive(const Group& world) {
  std::vector large(128 * mebibyte, world.rank() == 0 ? 'L' : '?');
  if (world.rank() == 0) {
    world.recv(0, 1).get();
    // Both sends wait for their receives, so the small one starts while the large one is under way.
    const std::vector small(8 * kibibyte, 's');
    world.batch_send_recv(Batch().send(large, 1).send(small, 1)).get();
  } else {
    auto first = world.recv(large, 0);
    auto second = world.recv(std::span(large).last(8 * kibibyte), 0);
    world.send(0, 0).get();
    when_all(std::move(first), std::move(second)).get();
  }
  return world.broadcast(char{large.back()}, 1).get();
}

BOOST_AUTO_TEST_CASE(a_small_message_overtakes_a_large_one) {
  run_local(2,
            [](const Group& world) {
              // If rank 0 is descheduled between its sends, the large message may already have
              // arrived.
              char last = '?';
              for (int attempt = 0; attempt < 5 && last != 'L'; ++attempt) {
                last = last_to_arrive(world);
              }
              CHECK_EQ(last, 'L');
            },
            {.transport = TransportKind::tcp});
}

BOOST_AUTO_TEST_CASE(simultaneous_connects_and_connects_to_a_departing_rank_lose_nothing) {
  for (int round = 0; round < 40; ++round) {
    std::barrier start(3);
    run_local(3,
              [&](const Group& world) {
                start.arrive_and_wait();
                if (world.rank() == 2) {
                  return;
                }
                const int other = 1 - world.rank();
                auto sent = world.send(int{round}, other);
                CHECK_FAILS(world.recv(0, 2), peer_left, "rank 2 has shut down");
                CHECK_EQ(world.recv(0, other).get().data, round);
              },
              {.transport = TransportKind::tcp});
  }
}

BOOST_AUTO_TEST_CASE(an_unauthenticated_client_gets_only_a_challenge) {
  run_local(
      2,
      [](const Group& world) {
        for (const OwnSocket& own : world.rank() == 0 ? own_sockets() : std::vector<OwnSocket>()) {
          if (own.listens) {
            const auto stranger = LoopbackSocket::connect(own.port);
            stranger.write(std::string(64, 'x'));
            const std::string answer = stranger.read_all();
            CHECK(answer.starts_with("antiphon") && answer.substr(40) == std::string(32, '\0'));
          }
        }
        CHECK_EQ(world.all_reduce(1).get(), 2);
      },
      {.transport = TransportKind::tcp});
}

BOOST_AUTO_TEST_CASE(tcp_is_used_when_shared_memory_fails) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit no_memory_files{0, before.rlim_max};
  std::array<std::string, 2> found;
  setrlimit(RLIMIT_FSIZE, &no_memory_files);
  const auto forced =
      error_of([] { run_local(2, [](const Group&) {}, {.transport = TransportKind::shm}); });
  const auto chosen = error_of([&] {
    run_local(2, [&](const Group& world, Runtime& runtime) {
      auto data = runtime.allocate<int>(100'000);
      data[99'999] = 1;
      world.all_reduce(data).get();
      if (world.rank() == 0 && data[99'999] == 2) {
        found = {std::string(runtime.transport_to(1)), runtime.transport_reason(1)};
      }
    });
  });
  setrlimit(RLIMIT_FSIZE, &before);
  check_failure(forced, ErrorCode::invalid_argument, {"is shm", "ulimit -f"}, {__FILE__, __LINE__});
  CHECK(!chosen && found[0] == "tcp" &&
        found[1].starts_with("rank 0 could not make shared memory"));
}

BOOST_AUTO_TEST_CASE(an_interface_is_a_name_or_an_address) {
  CHECK_EQ(address_of_interface("lo"), "127.0.0.1");
  CHECK_EQ(address_of_interface("::ffff:127.0.0.1"), "127.0.0.1");
  CHECK_EQ(to_string(SocketAddress{*parse_address("[::1]"), 80}), "[::1]:80");
  const ScopedVariable interface("ANTIPHON_INTERFACE", "carrier0");
  CHECK_FAILS([] { run_local(2, [](const Group&) {}, {.transport = TransportKind::tcp}); },
              invalid_argument, "ANTIPHON_INTERFACE", "carrier0", "lo (127.0.0.1)");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
