// The cost and the order of NCCL's launches, which only the emulator and the fake NCCL can show.

#include "tests/gpu/emulator/device.hpp"
#include "tests/gpu/nccl/faults.hpp"
#include "tests/gpu/on_gpu.hpp"

#include <cstdlib>
#include <random>

namespace test {

using emulator::EmulatedDevice;
using fake_nccl::faults_of;

// These tests need ranks that are threads, each with a GPU of its own.
BOOST_AUTO_TEST_SUITE(nccl_launches)

BOOST_AUTO_TEST_CASE(a_warm_call_takes_one_exchange_no_thread_and_four_cuda_calls) {
  const auto body = [](const Group& world, Runtime& runtime) {
    const int rank = world.rank();
    auto* const stream = stream_for(rank);
    const DeviceVector data(stream, std::vector(small, 1));
    const Buffer buffer = data.buffer();
    world.all_reduce(buffer).get();
    const auto frames_of = [&](const auto& action) {
      const std::uint64_t before = runtime.counters().frames_sent;
      action();
      return runtime.counters().frames_sent - before;
    };
    const std::uint64_t exchange = frames_of([&] { world.barrier().get(); });

    // The gate keeps the kernel from ending, which would start the next exchange.
    const StreamGate gate(stream);
    const int threads = faults_of(rank).threads_started;
    const int launches = faults_of(rank).launches;
    static_cast<void>(EmulatedDevice::at(rank).take_calls());
    Future<void> sum;
    const auto launch = [&] {
      sum = world.all_reduce(buffer);
      await([&] { return faults_of(rank).launches > launches; });
    };
    CHECK_EQ(frames_of(launch), exchange);
    world.keyed(1).barrier().get();
    gate.open();
    sum.get();

    auto calls = EmulatedDevice::at(rank).take_calls();
    std::erase(calls, "cuStreamQuery");  // Four times a second, however many calls there are.
    CHECK_EQ(calls, std::vector<std::string>{"cuStreamIsCapturing", "cuStreamWriteValue32_v2",
                                             "cuStreamWaitValue32_v2", "cuStreamWriteValue32_v2"});
    CHECK_EQ(faults_of(rank).threads_started.load(), threads);
    CHECK_EQ(data.read(), std::vector(small, world.size() * world.size()));
  };
  run_local(4, body, {.heartbeat_timeout = 1h});
}

ON_EVERY_RANK(kernels_of_two_communicators_start_in_one_order, .ranks = 2) {
  const std::array streams{stream_for(rank), stream_for(rank)};
  const std::array groups{world.duplicate().get(), world.duplicate().get()};
  const std::array data{DeviceVector(streams[0], std::vector{1}),
                        DeviceVector(streams[1], std::vector{2})};
  warm_up(groups[0], streams[0]);
  warm_up(groups[1], streams[1]);
  auto* const consumer = stream_for(rank);
  // The first collective's input is ready last on rank 0, and first on the other ranks.
  const StreamGate gate(streams.at(rank == 0 ? 0 : 1));
  auto first = groups[0].all_reduce(data[0].buffer());
  order_after(consumer, first).get();
  auto second = groups[1].all_reduce(data[1].buffer());
  order_after(consumer, second).get();
  await([this] { return rank == 0 || faults_of(rank).kernels > 0; });
  synchronize();
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
  if (std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT") == nullptr) {
    CHECK_EQ(faults_of(rank).kernels.load(), rank == 0 ? 0 : 1);
  }
  synchronize();
  gate.open();
  when_all(std::move(first), std::move(second)).get();
  CHECK(data[0].read() == std::vector{size} && data[1].read() == std::vector{2 * size});
}

ON_EVERY_RANK(launches_pass_a_collective_that_a_rank_has_not_called_yet, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector early(stream, std::vector(small, 1));
  const DeviceVector message(stream, std::vector(large, rank));
  Future<void> sum;
  if (rank != last) {
    sum = world.keyed(1).all_reduce(early.buffer());
  }
  synchronize();
  for (int round = 0; round < 3; ++round) {
    warm_up(world, stream);
    if (rank < 2) {
      rank == 0 ? world.send(message.buffer(), 1).get()
                : static_cast<void>(world.recv(message.buffer(), 0).get());
    }
  }
  if (rank == last) {
    sum = world.keyed(1).all_reduce(early.buffer());
  }
  sum.get();
  CHECK_EQ(early.read(), std::vector(small, size));
}

ON_EVERY_RANK(ranks_may_call_their_keys_in_any_order, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  std::vector<DeviceVector<int>> data;
  std::vector<std::size_t> keys;
  while (data.size() < 12) {
    keys.push_back(data.size());
    data.emplace_back(stream, std::vector(data.size() + 1, 1));
  }
  std::mt19937 random(static_cast<unsigned>(rank));
  for (int round = 1, expected = size; round <= 6; ++round, expected *= size) {
    std::ranges::shuffle(keys, random);
    Scope scope;
    for (const std::size_t key : keys) {
      scope.spawn(world.keyed(key).all_reduce(data[key].buffer()));
    }
    scope.join().get();
    for (const std::size_t key : keys) {
      CHECK_EQ(data[key].read(), std::vector(key + 1, expected));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
