#include "actors/front/join.hpp"
#include "tests/support/check.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Two processes that meet over a socket pair, with no MPI and no launcher to end the survivor.
class PairRendezvous final : public Rendezvous {
 public:
  PairRendezvous(int rank, int socket) : rank_(rank), socket_(socket) {}

  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return 2; }

  std::vector<std::string> all_gather(const std::string& own) override {
    std::array<char, 4096> packet{};
    // With its final NUL, since an empty packet would look like the end.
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

[[noreturn]] void be_the_victim(int socket, TransportKind transport) {
  try {
    PairRendezvous rendezvous(1, socket);
    const Runtime runtime(join(rendezvous, {.transport = transport}));
    runtime.world().send(7, 0).get();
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
    be_the_victim(sockets[1], transport);
  }
  PairRendezvous rendezvous(0, sockets[0]);
  const Runtime runtime(join(rendezvous, {.transport = transport}));
  const Group world = runtime.world();
  std::vector<float> data(1'000'000);
  world.all_reduce(data).get();
  auto unanswered = world.recv_message(any_source, Tag{1});
  auto in_flight = world.all_reduce(data);
  kill(victim, SIGKILL);
  waitpid(victim, nullptr, 0);
  close(sockets[0]);

  CHECK_EQ(CHECK_FAILS(unanswered, peer_lost, "rank 1 was lost"), std::vector{1});
  CHECK_FAILS(world.barrier(), peer_lost, "rank 1 was lost");
  CHECK(in_flight.ready());
  CHECK_EQ(world.recv(0, 1).get().data, 7);
}

BOOST_AUTO_TEST_SUITE(lost_peer)

BOOST_AUTO_TEST_CASE(a_killed_process_is_named_by_all_that_needed_it) {
  check_that_a_kill_is_named(TransportKind::shm);
  check_that_a_kill_is_named(TransportKind::tcp);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
