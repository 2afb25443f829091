#include "runtime/kernels/bytes.hpp"
#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <barrier>
#include <ctime>
#include <filesystem>
#include <iostream>
#include <thread>

// Each of these tests limits or measures its whole process, and so needs a process of its own.

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Applies to all threads of the process.
void deny_reading_other_processes() {
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  BOOST_REQUIRE(
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
}

/// Runs every kind of operation once, and ends operations in every way that does not fail a key.
void mixed_operations(const Group& world, std::uint64_t round) {
  const int next = (world.rank() + 1) % world.size();
  std::vector<int> data(round % 64 == 0 ? 20'000 : 6, 1);
  const Group view = world.keyed(round);
  auto summed = view.all_reduce(data).then([&] { return view.broadcast(data, 0); });
  auto unwanted = world.recv_message(any_source, Tag{~round});
  unwanted.cancel();
  auto dropped = view.discard(any_source, Tag{1});
  summed.get();
  auto sent = when_all(view.send(data, next, Tag{1}), world.send(data, next, Tag{round}));
  CHECK_EQ(world.recv_message(any_source, Tag{round}).get().tag(), Tag{round});
  CHECK(sent.result() && dropped.result() && !unwanted.result());
  if (round % 32 == 0) {  // A timeout can take a millisecond, so keep them rare.
    CHECK(!world.recv(0, next, Tag{~round}, {.timeout = 0s}).result());
  }
  (round % 16 == 0 ? world.duplicate().get() : world).barrier().get();
  CHECK_EQ(world.scan(1).get(), world.rank() + 1);
}

BOOST_AUTO_TEST_SUITE(resource_limits)

BOOST_AUTO_TEST_CASE(small_dev_shm) {
  if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") != 0) {
    std::cout << "SKIPPED: a mount namespace cannot be made here\n";
    return;
  }
  deny_reading_other_processes();
  constexpr std::size_t count = 25'000'000;
  run_local(4,
            [](const Group& world, Runtime& runtime) {
              const auto sums = [&](auto data) {
                std::ranges::fill(data, world.rank());
                world.all_reduce(data).get();
                return std::ranges::count(data, 6) == count;
              };
              CHECK(sums(std::vector<int>(count)) && sums(runtime.allocate<int>(count)));
            },
            {.transport = TransportKind::shm});
  CHECK(std::filesystem::is_empty("/dev/shm"));
}

// As when a service drops its privileges after it has started.
BOOST_AUTO_TEST_CASE(cma_denied_later) {
  constexpr std::size_t count = 200'000;
  std::barrier between_calls(2, []() noexcept { deny_reading_other_processes(); });
  run_local(2, [&](const Group& world) {
    const auto exchange = [&] {
      const std::vector<int> sent(2 * count, world.rank() + 1);
      std::vector<int> received(sent.size());
      world.all_to_all(received, sent).get();
      CHECK(std::ranges::count(received, 1) == count && std::ranges::count(received, 2) == count);
    };
    exchange();
    exchange();
    between_calls.arrive_and_wait();
    CHECK(!is_cma_allowed());
    exchange();
  });
}

BOOST_AUTO_TEST_CASE(no_address_space) {
  std::barrier barrier(2);
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  run_local(2, [&](const Group& world) {
    std::vector<char> data(256 * mebibyte);
    barrier.arrive_and_wait();
    // Too little for the message. With nothing left, a small allocation could fail first, depending
    // on which thread makes it. The suite `out_of_memory` tests that case.
    const rlimit little_left{proc_memory_bytes("/proc/self/status", "VmSize") + (32 * mebibyte),
                             before.rlim_max};
    barrier.arrive_and_wait();
    setrlimit(RLIMIT_AS, &little_left);
    const auto error =
        world.rank() == 0 ? error_of(world.send(data, 1)) : error_of(world.recv_message(0));
    barrier.arrive_and_wait();
    setrlimit(RLIMIT_AS, &before);
    CHECK_ERROR(error, resource_exhausted, "no memory");
    CHECK(world.rank() == 1 || (error && names_rank(*error, 1)));
    CHECK_EQ(world.all_reduce(1).get(), 2);
  });
}

// This measures processor time, which other load on the machine does not increase.
BOOST_AUTO_TEST_CASE(idle_waiters) {
  run_local(4, [](const Group& world) {
    world.barrier().get();
    if (world.rank() != 0) {
      CHECK_EQ(world.recv(0, 0).get().data, 7);
      return;
    }
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(10s);
    CHECK(std::clock() - start < CLOCKS_PER_SEC / 10);  // 1 % of a core, for all three together.
    for (int rank = 1; rank < 4; ++rank) {
      world.send(7, rank).get();
    }
  });
}

BOOST_AUTO_TEST_CASE(a_million_operations) {
  run_local(2, [](const Group& world, Runtime& runtime) {
    std::uint64_t round = 0;
    const auto held_after = [&](std::uint64_t rounds) {
      for (; round < rounds; ++round) {
        mixed_operations(world, round);
      }
      world.barrier().get();
      const std::pair held(heap_bytes(), proc_memory_bytes("/proc/self/status", "VmRSS"));
      world.barrier().get();
      return held;
    };
    const auto early = held_after(5000);
    const auto late = held_after(120'000);
    BOOST_TEST_MESSAGE("heap " << early.first << " to " << late.first << ", resident "
                               << early.second << " to " << late.second);
    CHECK(runtime.counters().operations_started > 1'000'000);
    CHECK(late.first < early.first + (256 * kibibyte) &&
          late.second < early.second + (2 * mebibyte));
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
