// Failures that only the emulator and the fake NCCL can inject.

#include "tests/gpu/emulator/device.hpp"
#include "tests/gpu/nccl/faults.hpp"
#include "tests/gpu/on_gpu.hpp"

#include <thread>

namespace test {
namespace {

using emulator::EmulatedDevice;
using fake_nccl::faults_of;
using fake_nccl::OnPeerLoss;
using fake_nccl::Stage;

template <class T>
Buffer every_other(const DeviceVector<T>& data) {
  const Buffer all = data.buffer();
  return Buffer(all.data(), all.count() / 2, all.type(), all.device(), all.stream()).with_stride(2);
}

template <class Condition>
void await(Condition is_complete) {
  while (!is_complete()) {
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace

// These tests need ranks that are threads, each with a GPU of its own.
BOOST_AUTO_TEST_SUITE(injected_faults)

ON_EVERY_RANK(an_nccl_error_fails_every_rank_and_no_garbage_counts_as_success, .ranks = 2) {
  auto* const stream = stream_for(rank);
  const DeviceVector data(stream, std::vector(small, 1));
  for (const OnPeerLoss on_peer_loss :
       {OnPeerLoss::ends_with_garbage, OnPeerLoss::reports, OnPeerLoss::hangs}) {
    faults_of(rank).on_peer_loss = on_peer_loss;
    for (const Stage stage : {Stage::connecting, Stage::launching, Stage::running}) {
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
      CHECK_FAILS(world.send(every_other(data), 0, Tag{1}), system, "broke off", "fake NCCL");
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

ON_EVERY_RANK(a_gpu_without_memory_or_that_has_failed_is_an_error_on_every_rank, .ranks = 2) {
  using enum EmulatedDevice::Health;
  auto* const stream = stream_for(rank);
  const DeviceVector data(stream, std::vector(large, BFloat16(1.0F)));

  for (unsigned key = 0; const Group& group : {world, world.reproducible()}) {
    for (const auto& [health, code] : {std::pair{out_of_memory, ErrorCode::resource_exhausted},
                                       std::pair{broken, ErrorCode::system}}) {
      EmulatedDevice::at(rank).synchronise();
      EmulatedDevice::at(rank).health = rank == last ? health : good;
      check_failure(error_of(group.keyed(++key).all_reduce(every_other(data))), code,
                    {"the emulated GPU"}, {__FILE__, __LINE__});
      EmulatedDevice::at(rank).health = good;
      synchronize();
    }
  }
  warm_up(world, stream);
}

ON_EVERY_RANK(no_more_than_two_kernels_wait_for_a_peer_at_once, .ranks = 2) {
  auto* const stream = stream_for(rank);
  std::vector<std::pair<Group, DeviceVector<int>>> groups;
  for (int left = 5; left > 0; --left) {
    warm_up(
        groups.emplace_back(world.duplicate().get(), DeviceVector(stream, std::vector{1})).first,
        stream);
  }
  const StreamGate gate(stream);
  if (rank != last) {
    gate.open();
  }
  Scope scope;
  for (const auto& [group, data] : groups) {
    order_after(stream_for(rank), scope.track(group.all_reduce(data.buffer()))).get();
  }
  await([this] { return rank == last || faults_of(rank).kernels >= 2; });
  synchronize();
  CHECK_EQ(faults_of(rank).kernels.load(), rank == last ? 0 : 2);
  synchronize();
  gate.open();
  scope.join().get();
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
