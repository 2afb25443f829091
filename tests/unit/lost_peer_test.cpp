#include "actors/api/launch/join.hpp"
#include "tests/support/check.hpp"
#include "tests/support/sockets.hpp"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <barrier>
#include <csignal>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A rendezvous of two processes over a socket pair, with no MPI and no launcher to end the
/// survivor.
class PairRendezvous final : public Rendezvous {
 public:
  PairRendezvous(int rank, int socket) : rank_(rank), socket_(socket) {}

  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return 2; }

  std::vector<std::string> all_gather(const std::string& own) override {
    std::array<char, 4096> packet{};
    // The final NUL is sent too, since an empty packet would look like the end of the stream.
    const ssize_t sent = send(socket_, own.c_str(), own.size() + 1, MSG_NOSIGNAL);
    const ssize_t received = recv(socket_, packet.data(), packet.size(), 0);
    if (sent < 0 || received <= 0) {
      throw Error(ErrorCode::system, "launch", "the other process has gone");
    }
    const std::string theirs(packet.begin(), packet.begin() + received - 1);
    return rank_ == 0 ? std::vector{own, theirs} : std::vector{theirs, own};
  }

 private:
  int rank_;
  int socket_;
};

/// Turns heartbeats off, so that only a closed link can reveal a death.
RuntimeOptions options_for(TransportKind transport) {
  return {.transport = transport, .timeout = 1min, .heartbeat_timeout = no_timeout};
}

[[noreturn]] void run_victim(int socket, TransportKind transport) {
  try {
    PairRendezvous rendezvous(1, socket);
    const Runtime runtime(join(rendezvous, options_for(transport)));
    runtime.world().send(7, 0).get();
    runtime.world().barrier().get();
    if (fork() == 0) {
      char nothing = 0;
      _exit(recv(socket, &nothing, 1, 0) == 0 ? 0 : 1);  // This child outlives the victim.
    }
    std::vector<float> data(1'000'000);
    while (true) {
      runtime.world().all_reduce(data).get();
    }
  } catch (...) {
    _exit(1);
  }
}

void check_that_a_kill_is_named(TransportKind transport) {
  std::array<int, 2> sockets{};
  BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0);
  const pid_t victim = fork();
  BOOST_REQUIRE(victim >= 0);
  close(sockets[victim == 0 ? 0 : 1]);
  if (victim == 0) {
    run_victim(sockets[1], transport);
  }
  PairRendezvous rendezvous(0, sockets[0]);
  const Runtime runtime(join(rendezvous, options_for(transport)));
  const Group world = runtime.world();
  world.barrier().get();
  std::vector<float> data(1'000'000);
  world.all_reduce(data).get();
  auto unanswered = world.recv_message(any_source, Tag{1}, {.timeout = 1min});
  auto in_flight = world.all_reduce(data);
  kill(victim, SIGKILL);
  waitpid(victim, nullptr, 0);

  CHECK_EQ(CHECK_FAILS(unanswered, peer_lost, "rank 1 was lost"), std::vector{1});
  CHECK_FAILS(world.barrier(), peer_lost, "rank 1 was lost");
  CHECK(in_flight.ready());
  CHECK_EQ(world.recv(0, 1).get().data, 7);
  CHECK(world.next_lost_rank().get().exited);
  CHECK_EQ(world.shrink().get().all_reduce(5).get(), 5);
  close(sockets[0]);
}

BOOST_AUTO_TEST_SUITE(lost_peer)

BOOST_AUTO_TEST_CASE(a_killed_process_is_named_by_all_that_needed_it_though_its_child_lives) {
  check_that_a_kill_is_named(TransportKind::shm);
  check_that_a_kill_is_named(TransportKind::tcp);
}

BOOST_AUTO_TEST_CASE(a_connection_that_is_closed_under_two_living_ranks_is_no_exit) {
  std::barrier barrier(2);
  run_local(
      2,
      [&](const Group& world) {
        world.barrier().get();
        barrier.arrive_and_wait();
        for (const OwnSocket& own : world.rank() == 0 ? own_sockets() : std::vector<OwnSocket>()) {
          if (!own.listens) {
            shutdown(own.descriptor, SHUT_RDWR);
          }
        }
        CHECK(!world.next_lost_rank().get().exited);
        CHECK_FAILS(world.shrink(), no_quorum);
        barrier.arrive_and_wait();
      },
      options_for(TransportKind::tcp));
}

BOOST_AUTO_TEST_CASE(a_rank_without_descriptors_fails_by_itself_and_accuses_nobody) {
  std::barrier barrier(3);
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  run_local(
      3,
      [&](const Group& world) {
        barrier.arrive_and_wait();
        if (world.rank() == 1) {
          const rlimit none{0, before.rlim_max};
          setrlimit(RLIMIT_NOFILE, &none);
          const auto error = error_of(world.recv(0, 2));
          setrlimit(RLIMIT_NOFILE, &before);
          check_failure(error, ErrorCode::resource_exhausted, {"too many open files"},
                        {__FILE__, __LINE__});
          CHECK_FAILS(world.shrink(), resource_exhausted);
        }
        barrier.arrive_and_wait();
        if (world.rank() != 1) {
          auto sent = world.send(7, 2 - world.rank());
          CHECK_EQ(world.recv(0, 2 - world.rank()).get().data, 7);
        }
        barrier.arrive_and_wait();
      },
      options_for(TransportKind::tcp));
}

BOOST_AUTO_TEST_CASE(a_forked_child_is_refused_and_takes_nothing_from_its_parent) {
  for (const TransportKind transport : {TransportKind::shm, TransportKind::tcp}) {
    run_local(2,
              [](const Group& world, Runtime& runtime) {
                int value = 0;
                auto received = world.recv(value, 1 - world.rank());
                world.barrier().get();
                if (world.rank() == 0) {
                  const pid_t child = fork();
                  if (child == 0) {
                    const auto is_refused = [](const auto& error) {
                      return error && error->code() == ErrorCode::unsupported;
                    };
                    const bool refused = is_refused(error_of(world.send(9, 1))) &&
                                         is_refused(error_of(received)) &&
                                         is_refused(error_of([&] { return runtime.counters(); }));
                    world.abort();
                    runtime.shutdown();
                    _exit(refused ? 0 : 1);
                  }
                  int status = -1;
                  waitpid(child, &status, 0);
                  CHECK_EQ(status, 0);
                }
                world.barrier().get();
                world.send(7, 1 - world.rank()).get();
                CHECK(received.result().ok() && value == 7);
              },
              {.transport = transport});
  }
}

BOOST_AUTO_TEST_CASE(a_rank_that_is_busy_for_longer_than_the_heartbeat_timeout_is_not_lost) {
  run_local(3,
            [](const Group& world) {
              const auto work = [] {
                for (const TimePoint end = TimePoint::clock::now() + 1500ms;
                     TimePoint::clock::now() < end;) {
                }
              };
              // Rank 1 is busy first in a continuation, and then in the program's own thread.
              world.barrier().then([&] { world.rank() == 1 ? work() : void(); }).get();
              world.rank() == 2 ? work() : void();
              CHECK_EQ(world.all_reduce(1).get(), 3);
            },
            {.heartbeat_timeout = 1s});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
