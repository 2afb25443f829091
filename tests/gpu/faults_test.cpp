// Failures that only the emulator and the fake NCCL can inject.

#include "tests/gpu/emulator/device.hpp"
#include "tests/gpu/nccl/faults.hpp"
#include "tests/gpu/on_gpu.hpp"

#include <latch>
#include <mutex>

namespace test {
namespace {

using emulator::EmulatedDevice;
using fake_nccl::faults_of;
using fake_nccl::OnPeerLoss;
using fake_nccl::Stage;

/// Collects a runtime's warnings.
class Warnings {
 public:
  [[nodiscard]] RuntimeOptions options() {
    return {.log = [this](const LogEntry& entry) {
      const std::scoped_lock lock(mutex_);
      if (entry.level == LogLevel::warning) {
        texts_.emplace_back(entry.text);
      }
    }};
  }

  [[nodiscard]] std::ptrdiff_t count(std::string_view words) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count_if(
        texts_, [=](const std::string& text) { return text.find(words) != std::string::npos; });
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> texts_;
};

}  // namespace

// These tests need ranks that are threads, each with a GPU of its own.
BOOST_AUTO_TEST_SUITE(injected_faults)

ON_EVERY_RANK(an_nccl_error_fails_every_rank_and_no_garbage_counts_as_success, .ranks = 2) {
  auto* const stream = stream_for(rank);
  const DeviceVector data(stream, std::vector(small, 1));
  for (const OnPeerLoss on_peer_loss :
       {OnPeerLoss::ends_with_garbage, OnPeerLoss::reports, OnPeerLoss::hangs}) {
    faults_of(rank).on_peer_loss = on_peer_loss;
    for (const Stage stage : {Stage::launching, Stage::running}) {
      const Group group = world.duplicate().get();
      faults_of(rank).failure = rank == last ? stage : Stage::none;
      const auto named = CHECK_FAILS(group.keyed(1).all_reduce(data.buffer()), system, "fake NCCL");
      CHECK(on_peer_loss == OnPeerLoss::reports || named == std::vector{last});
      synchronize();
      warm_up(group, stream);
    }
  }
}

ON_EVERY_RANK(an_interrupted_message_fails_its_send_and_an_any_source_receive_goes_on, .ranks = 2) {
  // Strided, so that the aborted launch has a copy to unpack.
  const DeviceVector data(stream_for(rank), std::vector(2 * large, rank));
  for (int round = 0; round < 10; ++round) {
    faults_of(rank).on_peer_loss =
        round % 2 == 0 ? OnPeerLoss::ends_with_garbage : OnPeerLoss::hangs;
    synchronize();
    if (rank == 0) {
      CHECK_EQ(world.recv_any_source(every_other(data), any_tag).get().tag, Tag{2});
      CHECK_EQ(std::ranges::count(data.read(), 1), std::ptrdiff_t{large});
    } else if (rank == 1) {
      faults_of(rank).failure = Stage::running;
      CHECK_FAILS(world.send(every_other(data), 0, Tag{1}), system, "was interrupted", "fake NCCL");
      world.send(every_other(data), 0, Tag{2}).get();
    }
  }
}

ON_EVERY_RANK(an_any_source_receive_fails_if_its_own_gpu_does, .ranks = 2) {
  const DeviceVector data(stream_for(rank), std::vector(2 * large, rank));
  if (rank == 0) {
    EmulatedDevice::at(0).health = EmulatedDevice::Health::out_of_memory;
    CHECK_FAILS(world.recv_any_source(every_other(data)), resource_exhausted, "out of memory");
    EmulatedDevice::at(0).health = EmulatedDevice::Health::good;
  } else if (rank == 1) {
    CHECK_FAILS(world.send(every_other(data), 0), resource_exhausted, "at rank 0");
  }
  synchronize();
}

ON_EVERY_RANK(a_gpu_without_memory_is_an_error_on_every_rank, .ranks = 2) {
  using enum EmulatedDevice::Health;
  auto* const stream = stream_for(rank);
  const DeviceVector data(stream, std::vector(large, BFloat16(1.0F)));
  for (unsigned key = 0; const Group& group : {world, world.reproducible()}) {
    EmulatedDevice::at(rank).health = rank == last ? out_of_memory : good;
    CHECK_FAILS(group.keyed(++key).all_reduce(every_other(data)), resource_exhausted,
                "the emulated GPU");
    EmulatedDevice::at(rank).health = good;
    synchronize();
  }
  warm_up(world, stream);
}

// A fault lasts, so each case has a GPU that no other test uses.
BOOST_AUTO_TEST_CASE(a_gpu_that_faults_is_an_error_on_every_rank) {
  for (int faulty = 4; const RedOpType op : {RedOpType::SUM, RedOpType::BOR}) {
    std::latch have_failed(2);  // Otherwise the failure could be that the other rank has left.
    run_local(2, [&](const Group& world) {
      auto* const stream = stream_for(world.rank() == 0 ? 0 : faulty);
      warm_up(world, stream);
      const DeviceVector data(stream, std::vector(large, 1));
      std::optional<StreamGate> gate;
      if (world.rank() == 1) {
        gate.emplace(stream);
      }
      auto pending = world.keyed(1).all_reduce(data.buffer(), op);
      if (world.rank() == 1) {
        EmulatedDevice::at(faulty).health = EmulatedDevice::Health::faulted;
      }
      CHECK_FAILS(pending, system, "the emulated GPU has failed");
      CHECK_FAILS(world.all_reduce(data.buffer(), op), system, "the emulated GPU has failed");
      have_failed.arrive_and_wait();
    });
    ++faulty;
  }
}

BOOST_AUTO_TEST_CASE(ranks_that_nccl_refuses_are_staged_with_one_warning_each) {
  Warnings warnings;
  const auto body = [](const Group& world, Runtime& runtime) {
    const int rank = world.rank();
    auto* const stream = stream_for(rank);
    const DeviceVector data(stream, numbers(large, rank));
    for (const int refusing : {0, 2}) {
      const Group group = world.duplicate().get();
      faults_of(rank).failure = rank == refusing ? Stage::connecting : Stage::none;
      warm_up(group, stream);
      warm_up(group.keyed(1), stream);
    }
    for (const int sender : {1, 2}) {  // First the receiver's NCCL refuses, and then the sender's.
      faults_of(rank).failure = rank == 2 * (sender - 1) ? Stage::connecting : Stage::none;
      for (int round = 0; round < 2 && rank == sender; ++round) {
        world.send(data.buffer(), 0).get();
      }
      for (int round = 0; round < 2 && rank == 0; ++round) {
        world.recv_any_source(data.buffer()).get();
        CHECK_EQ(data.read(), numbers(large, sender));
      }
      world.barrier().get();
    }
    CHECK_EQ(runtime.counters().nccl_operations, 0U);
    warm_up(world, stream);
    CHECK_EQ(runtime.counters().nccl_operations, 2U);
  };
  run_local(3, body, warnings.options());
  CHECK_EQ(warnings.count("NCCL could not create a communicator"), 3);
  CHECK_EQ(warnings.count(""), 3);
}

ON_EVERY_RANK(a_call_that_blocks_in_nccl_can_be_cancelled, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(small, 1));
  faults_of(rank).failure = rank == 0 ? Stage::blocking : Stage::none;
  synchronize();
  auto sum = world.keyed(1).all_reduce(data.buffer());
  await([] { return faults_of(0).failure == Stage::none; });
  if (rank == 0) {
    sum.cancel();
  }
  CHECK_FAILS(sum, cancelled);
  warm_up(world, stream);
}

// Rank 0's lock is held until its kernel has ended, which waits for rank 1's stream.
BOOST_AUTO_TEST_CASE(the_loop_and_the_abort_go_on_while_cuda_blocks) {
  const auto body = [](const Group& world) {
    const int rank = world.rank();
    auto* const stream = stream_for(rank);
    auto* const other = stream_for(rank);
    warm_up(world, stream);
    const DeviceVector data(stream, std::vector(large, 1));
    const DeviceVector bits(other, std::vector(large, 1 << rank));
    const StreamGate late_input(other);
    std::optional<StreamGate> gate;
    if (rank == 1) {
      gate.emplace(stream);
    }
    auto staged = world.keyed(1).all_reduce(bits.buffer(), ReduceOp::BOR);
    auto sum = world.keyed(2).all_reduce(data.buffer());
    order_after(stream, sum).get();
    std::optional<EmulatedDevice::ContextLock> lock;
    if (rank == 0) {
      await([] { return faults_of(0).kernels > 0; });
      lock.emplace(EmulatedDevice::at(0));
    }
    world.barrier().get();
    late_input.open();
    CHECK(!staged.wait_for(20ms));
    CHECK_EQ(world.all_reduce(1).get(), 2);
    if (rank == 0) {
      sum.cancel();
      CHECK_FAILS(sum, cancelled);
      CHECK_EQ(faults_of(0).kernels.load(), 0);
    }
    world.barrier().get();
    lock.reset();
    gate.reset();
    CHECK_FAILS(sum, cancelled);
    staged.get();
    CHECK_EQ(bits.read(), std::vector(large, 3));
  };
  run_local(2, body);
}

BOOST_AUTO_TEST_CASE(shutdown_returns_while_cuda_blocks_the_launcher) {
  const auto body = [](const Group& world, Runtime& runtime) {
    auto* const stream = stream_for(world.rank());
    warm_up(world, stream);
    const DeviceVector data(stream, std::vector(large, 1));
    const std::uint64_t launches = runtime.counters().nccl_operations;
    if (world.rank() == 1) {
      world.recv(0, 0).get();
      CHECK_FAILS(world.all_reduce(data.buffer()), peer_left);
      return;
    }
    auto sum = world.all_reduce(data.buffer());
    {
      const EmulatedDevice::ContextLock lock(EmulatedDevice::at(0));
      world.send(0, 1).get();
      await([&] { return runtime.counters().nccl_operations > launches; });
      CHECK(!sum.wait_for(20ms));
      runtime.shutdown(0ms);
    }
    CHECK_FAILS(sum, shutdown);
  };
  run_local(2, body);
}

BOOST_AUTO_TEST_CASE(a_sender_may_change_its_gpu) {
  run_local(2, [](const Group& world) {
    for (const int senders_gpu : {1, 2, 1}) {
      const DeviceVector data(stream_for(world.rank() == 0 ? 0 : senders_gpu),
                              numbers(large, world.rank() * senders_gpu));
      if (world.rank() == 0) {
        world.recv(data.buffer(), 1).get();
      } else {
        world.send(data.buffer(), 0).get();
      }
      CHECK_EQ(data.read(), numbers(large, senders_gpu));
    }
  });
}

BOOST_AUTO_TEST_CASE(a_failure_that_a_stuck_stream_holds_is_logged_and_told) {
  Warnings warnings;
  const auto body = [&](const Group& world) {
    auto* const stream = stream_for(world.rank());
    warm_up(world, stream);
    const DeviceVector data(stream, std::vector(large, 1));
    std::optional<StreamGate> gate;
    if (world.rank() == 0) {
      gate.emplace(stream);
    }
    std::atomic<bool> is_told = false;
    auto sum = world.keyed(1).all_reduce(data.buffer());
    const auto tell = [&](const Error& error) { is_told = error.code() == ErrorCode::cancelled; };
    detail::order_after({stream}, detail::Access::state(sum), tell).get();
    world.barrier().get();
    if (world.rank() == 0) {
      sum.cancel();
    }
    await([&] { return is_told.load(); });
    if (world.rank() == 0) {
      await([&] {
        return warnings.count("stays pending until the earlier work on its CUDA stream") > 0;
      });
      CHECK(!sum.ready());
      world.recv(0, 1).get();
      gate.reset();
    }
    CHECK_FAILS(sum, cancelled);
    if (world.rank() == 1) {
      world.send(0, 0).get();
    }
  };
  run_local(2, body, warnings.options());
}

ON_EVERY_RANK(nothing_is_left_of_a_group_that_is_gone_or_of_a_runtime) {
  auto* const stream = stream_for(rank);
  const DeviceVector data(stream, std::vector(2 * large, BFloat16(1.0F)));
  const std::size_t allocations = EmulatedDevice::at(rank).allocations();
  for (int round = 0; round < 5; ++round) {
    const Group group = world.duplicate().get();
    group.all_reduce(data.buffer()).get();
    group.reproducible().all_reduce(data.buffer()).get();
  }
  await([this] { return faults_of(rank).communicators <= 2; });
  synchronize();
  runtime.shutdown();
  EmulatedDevice::at(rank).synchronise();
  CHECK_EQ(faults_of(rank).communicators.load(), 0);
  CHECK_EQ(EmulatedDevice::at(rank).allocations(), allocations);
}

BOOST_AUTO_TEST_CASE(an_nccl_that_was_asked_for_and_is_missing_is_an_error) {
  const auto body = [](const Group& world) {
    const DeviceVector data(stream_for(0), std::vector{1});
    CHECK_FAILS(world.all_reduce(data.buffer()), unsupported, "no-such-nccl.so",
                "ANTIPHON_NCCL_LIBRARY");
    CHECK_EQ(world.all_reduce(1).get(), 1);
  };
  run_local(1, body, {.nccl_library = "no-such-nccl.so"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
