#include <antiphon/mpi.hpp>

#include "tests/support/model.hpp"
#include "tests/support/process.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace test {
namespace {

using antiphon::Runtime;
using antiphon::TransportKind;

/// Initialises and finalises MPI, as a host program would.
struct HostMpi {
  explicit HostMpi(int thread_level) {
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr, thread_level, &granted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  }
  HostMpi(const HostMpi&) = delete;
  HostMpi& operator=(const HostMpi&) = delete;
  ~HostMpi() { MPI_Finalize(); }

  int rank = 0;
};

int mpi_sum(int value, MPI_Comm communicator) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, communicator);
  return value;
}

BOOST_AUTO_TEST_SUITE(host_program)

// Runs under `mpirun --enable-recovery`, whose exit status is always 0.
BOOST_AUTO_TEST_CASE(survives_a_kill) {
  const Runtime runtime = Runtime::launch({.heartbeat_timeout = 3s});
  const antiphon::Group world = runtime.world();
  world.barrier().wait();
  if (world.rank() == 0) {
    static_cast<void>(std::raise(SIGKILL));
  }
  CHECK_FAILS(world.barrier(), peer_lost, "rank 0 was lost");
  const antiphon::Group rest = world.shrink().get();
  std::printf("%d survivors\n", rest.all_reduce(1).get());
}

// The outsider is a second runtime of rank 0's process, which MPI knows nothing of.
BOOST_AUTO_TEST_CASE(admits_an_outsider) {
  const antiphon::RuntimeOptions options{.network_interface = "lo", .secret = "for a test"};
  const Runtime runtime = Runtime::launch(options);
  const Runtime outsider = Runtime::standalone(options);
  const antiphon::Listener listener = runtime.listen("127.0.0.1:0");
  const auto sum_at_every_size = [](antiphon::Group group) -> antiphon::Future<void> {
    for (std::size_t count = 1; count < 2'000'000; count *= 3) {
      std::vector<int> data(count, 1);
      co_await group.all_reduce(data);
      CHECK(data == std::vector(count, group.size()));
    }
  };
  antiphon::Future<void> joined =
      runtime.world().rank() == 0 ? outsider.join_job({listener.address()}).then(sum_at_every_size)
                                  : antiphon::make_ready_future();
  sum_at_every_size(runtime.world().regroup({.min_size = runtime.world().size() + 1}).get().group)
      .get();
  joined.get();
}

// Also runs with recovery. The victim dies inside a hook, after one bucket has been sent.
BOOST_AUTO_TEST_CASE(trains_through_a_kill) {
  const Runtime runtime = Runtime::launch({.heartbeat_timeout = 3s});
  antiphon::Group group = runtime.world();
  const auto hook = [is_victim = group.rank() == 0](const antiphon::GradBucket& bucket) {
    if (is_victim && bucket.step() == 3 && bucket.is_last()) {
      static_cast<void>(std::raise(SIGKILL));
    }
    return bucket.group().all_reduce(bucket.buffer(), antiphon::ReduceOp::AVG);
  };
  Model model(group, {{100'000}, {100'000}}, {.hook = hook, .first_bucket_bytes = 0});
  while (model.reducer.steps() < 6) {
    try {
      model.weights[0].back() += model.step(Floats(200'000, 2)).back();
    } catch (const antiphon::Error&) {
      group = group.shrink().get();
      model.reducer.regroup(group).get();
    }
  }
  CHECK_EQ(model.weights[0].back(), 1 + (6 * 2.0F));
  std::printf("%d survivors\n", group.size());
}

BOOST_AUTO_TEST_CASE(own_communicators) {
  const HostMpi mpi(MPI_THREAD_MULTIPLE);
  MPI_Comm parity = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, mpi.rank % 2, -mpi.rank, &parity);
  const Runtime pair = antiphon::launch(parity, {.transport = TransportKind::mpi});
  const Runtime all = antiphon::launch(MPI_COMM_WORLD, {.transport = TransportKind::mpi});
  CHECK_EQ(pair.world().rank(), mpi.rank < 2 ? 1 : 0);
  for (int round = 0; round < 20; ++round) {
    auto of_pair = pair.world().all_reduce(std::vector(50'000, mpi.rank));
    auto of_all = all.world().all_reduce(int{mpi.rank});
    CHECK_EQ(of_pair.get(), std::vector(50'000, mpi_sum(mpi.rank, parity)));
    CHECK_EQ(of_all.get(), 6);
  }
  MPI_Comm_free(&parity);
  CHECK_EQ(pair.world().all_reduce(1).get(), 2);
}

BOOST_AUTO_TEST_CASE(plain_mpi_init) {
  const HostMpi mpi(MPI_THREAD_SINGLE);
  CHECK_FAILS([] { return Runtime::launch({.transport = TransportKind::mpi}); }, unsupported,
              "MPI_THREAD_MULTIPLE");
  {
    const ScopedVariable host("ANTIPHON_HOST_ID", mpi.rank == 0 ? "a" : "b");
    const Runtime runtime = Runtime::launch();
    CHECK_EQ(runtime.transport_to(mpi.rank == 0 ? 1 : 0), "tcp");
    CHECK_EQ(runtime.world().all_reduce(1).get(), 4);
  }
  CHECK_EQ(Runtime::launch().world().all_reduce(1).get(), 4);
  CHECK_EQ(mpi_sum(1, MPI_COMM_WORLD), 4);
}

BOOST_AUTO_TEST_CASE(finalize_first) {
  std::optional<Runtime> runtime;
  antiphon::Future<antiphon::Message> pending;
  {
    const HostMpi mpi(MPI_THREAD_MULTIPLE);
    runtime = antiphon::launch(MPI_COMM_WORLD, {.transport = TransportKind::mpi});
    pending = runtime->world().recv_message(mpi.rank);
  }
  CHECK_FAILS(pending, shutdown);
  CHECK_FAILS(runtime->world().barrier(), shutdown);
  CHECK_EQ(library_threads(), 0U);
  CHECK_FAILS([] { return Runtime::launch(); }, invalid_argument, "finalised");
}

BOOST_AUTO_TEST_CASE(bad_launches) {
  CHECK_FAILS([] { return antiphon::launch(MPI_COMM_WORLD); }, invalid_argument, "`communicator`");
  const HostMpi mpi(MPI_THREAD_SINGLE);
  CHECK_FAILS([] { return antiphon::launch(MPI_COMM_NULL); }, invalid_argument, "`communicator`");
  {
    const ScopedVariable transport("ANTIPHON_TRANSPORT", mpi.rank == 2 ? "pigeon" : "shm");
    CHECK_FAILS([] { return Runtime::launch(); }, invalid_argument,
                "ANTIPHON_TRANSPORT is \"pigeon\"", mpi.rank == 2 ? "" : "on rank 2");
  }
  CHECK_FAILS([&] { return Runtime::launch({.inline_bytes = mpi.rank == 3 ? 64 : 128}); }, mismatch,
              "inline_bytes=128", "rank 3", "inline_bytes=64");
  CHECK_EQ(Runtime::launch().world().all_reduce(1).get(), 4);
}

BOOST_AUTO_TEST_CASE(exit_with_a_live_runtime) {
  // mpirun fails the job unless every rank finalises MPI.
  static const Runtime& runtime = *new Runtime(Runtime::launch());
  CHECK_EQ(runtime.world().all_reduce(1).get(), 4);
}

BOOST_AUTO_TEST_CASE(forked_child_exits) {
  static const Runtime runtime = Runtime::launch();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): its exit handlers are what is tested
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK_EQ(status, 0);
  CHECK_EQ(runtime.world().all_reduce(1).get(), 4);
}

BOOST_AUTO_TEST_CASE(transport_by_host) {
  CHECK_FAILS([] { return Runtime::launch({.transport = TransportKind::shm}); }, invalid_argument,
              "ANTIPHON_TRANSPORT", "another host");
  const Runtime chosen = Runtime::launch();
  const Runtime forced = Runtime::launch({.transport = TransportKind::mpi});
  const int rank = chosen.world().rank();
  for (int peer = 0; peer < 5; ++peer) {
    const char* const by_host = (peer < 2) == (rank < 2) ? "shm" : "mpi";
    CHECK_EQ(chosen.transport_to(peer), peer == rank ? "self" : by_host);
    CHECK_EQ(forced.transport_to(peer), peer == rank ? "self" : "mpi");
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
