// What the other ranks see when a process ends, and what a forked child sees.

#include "tests/programs/processes.hpp"

#include <barrier>
#include <cstdlib>
#include <stdexcept>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr std::array transports{TransportKind::shm, TransportKind::tcp};
constexpr int repeats = ANTIPHON_SANITIZED ? 3 : 20;

/// Runs `jobs` jobs whose ranks call `_exit` as soon as `body` has returned, without a shutdown.
void check_abrupt_exits(int jobs, int size, RuntimeOptions options, bool (*body)(const Group&)) {
  options.log_level = LogLevel::off;
  for (int job = 0; job < jobs; ++job) {
    const ForkedJob ranks(size, options, [&](const RuntimeOptions& own) -> bool {
      const Runtime runtime = Runtime::launch(own);
      _exit(body(runtime.world()) ? 0 : 1);
    });
    CHECK_EQ(ranks.failures(), 0);
  }
}

enum class ExitKind : std::uint8_t { shutdown, exit, abrupt_exit };

void exit_if_asked(ExitKind exit_kind) {
  if (exit_kind == ExitKind::exit) {
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  }
  if (exit_kind == ExitKind::abrupt_exit) {
    _exit(0);
  }
}

/// Reads a stream from rank 0 to its end, and records the number of messages and the error.
struct StreamEnd {
  int count = 0;
  std::optional<Error> error;

  explicit StreamEnd(const Group& world)
      : error(error_of(world.recv_stream(0).for_each([this](const Message&) { ++count; }))) {}

  [[nodiscard]] bool blames_rank_0(std::string_view words) const {
    return error && error->code() == ErrorCode::peer_lost && error->ranks() == std::vector{0} &&
           error->reason().find(words) != std::string::npos;
  }
};

BOOST_AUTO_TEST_SUITE(exits)

BOOST_AUTO_TEST_CASE(a_first_send_arrives_though_its_process_exits_at_once) {
  const auto body = [](const Group& world) {
    return (world.rank() == 0 ? world.send(7, 1).get() : world.recv(0, 0).get().data) == 7;
  };
  check_abrupt_exits(repeats, 2, {.transport = TransportKind::tcp}, body);
  check_abrupt_exits(repeats / 3, 2,
                     {.transport = TransportKind::tcp, .secret = "a secret", .tls = true}, body);
}

BOOST_AUTO_TEST_CASE(more_sends_than_a_ring_holds_arrive_too) {
  check_abrupt_exits(repeats / 3, 2, {.transport = TransportKind::shm}, [](const Group& world) {
    bool is_right = true;
    for (int number = 0; number < 5000; ++number) {
      const int passed =
          world.rank() == 0 ? world.send(int{number}, 1).get() : world.recv(0, 0).get().data;
      is_right = is_right && passed == number;
    }
    return is_right;
  });
}

BOOST_AUTO_TEST_CASE(a_large_send_succeeds_though_its_receiver_exits_at_once) {
  for (const TransportKind transport : transports) {
    check_abrupt_exits(repeats / 3, 2, {.transport = transport}, [](const Group& world) {
      std::vector<int> data = numbers(100'000, world.rank());
      world.rank() == 0 ? world.send(data, 1).get() : static_cast<void>(world.recv(data, 0).get());
      return data == numbers(100'000, 0);
    });
  }
}

BOOST_AUTO_TEST_CASE(a_barrier_succeeds_on_all_though_each_rank_exits_at_once) {
  for (const TransportKind transport : transports) {
    check_abrupt_exits(ANTIPHON_SANITIZED ? 3 : 100, 8, {.transport = transport},
                       [](const Group& world) {
                         world.barrier().get();
                         return true;
                       });
  }
}

BOOST_AUTO_TEST_CASE(large_and_keyed_collectives_succeed_though_each_rank_exits_at_once) {
  for (const TransportKind transport : transports) {
    check_abrupt_exits(repeats / 2, 5, {.transport = transport}, [](const Group& world) {
      return world.keyed(1).all_reduce(std::vector(100'000, 1)).get() == std::vector(100'000, 5);
    });
    check_abrupt_exits(repeats / 2, 5, {.transport = transport}, [](const Group& world) {
      const Group copy = world.duplicate().get();
      return copy.broadcast(numbers(100'000, world.rank()), 2).get() == numbers(100'000, 2);
    });
  }
}

BOOST_AUTO_TEST_CASE(a_collective_that_a_dead_rank_never_called_fails_though_others_are_late) {
  const ProcessEvent has_failed;
  const ForkedJob job(4, {.log_level = LogLevel::off}, [&](const RuntimeOptions& options) {
    const Runtime runtime = Runtime::launch(options);
    const Group group = runtime.world().duplicate().get();
    // Rank 0 first waits for rank 1, which does not call before rank 0 has failed.
    if (group.rank() == 0) {
      auto pending = group.barrier();
      group.send(0, 3).get();
      const auto error = error_of(pending);
      has_failed.signal();
      has_failed.signal();
      return error && error->code() == ErrorCode::peer_lost && error->ranks() == std::vector{3};
    }
    if (group.rank() == 3) {
      group.recv(0, 0).get();
      _exit(0);
    }
    has_failed.await();
    return true;
  });
  CHECK_EQ(job.failures(), 0);
}

BOOST_AUTO_TEST_CASE(a_stream_fails_after_the_last_message_of_a_rank_that_threw) {
  for (const TransportKind transport : transports) {
    for (const int items : {0, 50}) {
      const ProcessEvent has_gone;
      const RuntimeOptions common{.transport = transport, .log_level = LogLevel::off};
      const ForkedJob job(2, common, [&](const RuntimeOptions& options) {
        try {
          const Runtime runtime = Runtime::launch(options);
          const Group world = runtime.world();
          if (world.rank() == 1) {
            has_gone.await();
            const StreamEnd end(world);
            return end.count == items && end.blames_rank_0("rank 0 has failed") &&
                   world.next_lost_rank().get().exited && world.shrink().get().size() == 1;
          }
          for (int item = 0; item < items; ++item) {
            world.send(item, 1).get();
          }
          throw std::out_of_range("the first stage fails");
        } catch (const std::out_of_range&) {
          has_gone.signal();
          return true;
        }
      });
      CHECK_EQ(job.failures(), 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_stream_fails_if_its_sender_gave_up_delivering) {
  for (const TransportKind transport : transports) {
    const ProcessEvent has_gone;
    const RuntimeOptions common{.transport = transport, .log_level = LogLevel::off};
    const ForkedJob job(2, common, [&](const RuntimeOptions& options) {
      Runtime runtime = Runtime::launch(options);
      const Group world = runtime.world();
      world.barrier().get();
      if (world.rank() == 1) {
        has_gone.await();
        // This receive fails once all messages of rank 0 have arrived.
        const bool is_silent = error_of(world.recv(0, 0, Tag{1})).has_value();
        return is_silent && StreamEnd(world).blames_rank_0("before all its messages were received");
      }
      auto sent = world.send(numbers(100'000, 0), 1);
      runtime.shutdown(10ms);
      has_gone.signal();
      return !sent.result();
    });
    CHECK_EQ(job.failures(), 0);
  }
}

BOOST_AUTO_TEST_CASE(a_late_stream_tells_a_death_from_a_normal_exit) {
  for (const TransportKind transport : transports) {
    for (const ExitKind exit_kind : {ExitKind::shutdown, ExitKind::exit, ExitKind::abrupt_exit}) {
      const ProcessEvent has_gone;
      const RuntimeOptions common{.transport = transport, .log_level = LogLevel::off};
      const ForkedJob job(2, common, [&](const RuntimeOptions& options) {
        if (options.rank == 0) {
          // The rank is a grandchild, so that this process can tell when it has ended.
          if (const pid_t rank = fork(); rank != 0) {
            waitpid(rank, nullptr, 0);
            has_gone.signal();
            return true;
          }
        }
        const Runtime runtime = Runtime::launch(options);
        if (options.rank == 0) {
          exit_if_asked(exit_kind);
          return true;
        }
        has_gone.await();
        const StreamEnd end(runtime.world());
        return exit_kind == ExitKind::abrupt_exit ? end.blames_rank_0("rank 0 was lost")
                                                  : !end.error;
      });
      CHECK_EQ(job.failures(), 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_stream_fails_if_its_sender_dies_after_its_neighbours_have_shut_down) {
  const ProcessEvent has_gone;
  const RuntimeOptions common{.transport = TransportKind::tcp, .log_level = LogLevel::off};
  const ForkedJob job(4, common, [&](const RuntimeOptions& options) {
    const Runtime runtime = Runtime::launch(options);
    const Group world = runtime.world();
    world.barrier().get();  // The barrier links rank 0 to ranks 1 and 2, but not to rank 3.
    if (world.rank() == 0) {
      static_cast<void>(world.recv(0, {1, 2}).result());
      has_gone.signal();
      _exit(0);
    }
    if (world.rank() == 3) {
      has_gone.await();
      return StreamEnd(world).blames_rank_0("rank 0 was lost");
    }
    return true;
  });
  CHECK_EQ(job.failures(), 0);
}

// NOLINTBEGIN(concurrency-mt-unsafe): what `exit` does to other threads is what they test

BOOST_AUTO_TEST_CASE(exit_lets_static_objects_communicate_and_wakes_no_thread) {
  const ForkedJob job(2, {}, [](const RuntimeOptions& options) -> bool {
    struct SendAtExit {
      ~SendAtExit() { world.value().send(7, 1).wait(); }  // NOLINT(bugprone-exception-escape)
      std::optional<Group> world;
    };
    static SendAtExit send_at_exit;
    const Runtime runtime = Runtime::launch(options);
    const Group world = runtime.world();
    if (world.rank() == 1) {
      return world.recv(0, 0).get().data == 7 && !StreamEnd(world).error;
    }
    send_at_exit.world = world;
    // A failure of this receive would end the process by an uncaught exception.
    std::thread([pending = world.recv_message(1)]() mutable { pending.get(); }).detach();
    std::exit(0);
  });
  CHECK_EQ(job.failures(), 0);
}

BOOST_AUTO_TEST_CASE(exit_does_not_send_from_a_destroyed_static_buffer) {
  for (const TransportKind transport : transports) {
    const RuntimeOptions common{.transport = transport, .log_level = LogLevel::off};
    const ForkedJob job(2, common, [](RuntimeOptions options) -> bool {
      static std::vector<int> data(4'000'000, 7);
      options.shutdown_timeout = no_timeout;
      const Runtime runtime = Runtime::launch(options);
      const Group world = runtime.world();
      world.barrier().get();
      if (world.rank() == 1) {
        return world.next_lost_rank().get().rank == 0 &&
               world.recv(data, 0).result().error().code() == ErrorCode::peer_lost;
      }
      static_cast<void>(world.send(data, 1));
      std::exit(0);
    });
    CHECK_EQ(job.failures(), 0);
  }
}

// NOLINTEND(concurrency-mt-unsafe)

BOOST_AUTO_TEST_CASE(a_forked_child_has_its_own_copy_of_allocated_memory) {
  // Both ranks are threads of this process, so the fork copies rank 1's memory too. This keeps
  // rank 1 from writing it meanwhile. ThreadSanitizer cannot see the order that `barrier` gives.
  std::barrier both(2);
  run_local(2, [&](const Group& world, Runtime& runtime) {
    Allocation<int> data = runtime.allocate<int>(100'000);
    std::ranges::fill(data, 1);
    both.arrive_and_wait();
    if (world.rank() == 0) {
      Allocation<int> freed = runtime.allocate<int>(1);
      freed[0] = 1;
      const ProcessEvent has_written;
      const pid_t child = fork();
      if (child == 0) {
        has_written.await();
        const bool is_unchanged = data[99'999] == 1 && freed[0] == 1;
        std::ranges::fill(data, 7);
        _exit(is_unchanged ? 0 : 1);
      }
      data[99'999] = 2;
      freed = {};
      has_written.signal();
      int status = -1;
      CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    both.arrive_and_wait();
    Allocation<int> sum = runtime.allocate<int>(100'000);
    world.all_reduce(sum, data).get();
    CHECK(sum[0] == 2 && sum[99'999] == 3);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
