#include "tests/gpu/on_gpu.hpp"

#include <cstdlib>

namespace test {
namespace {

/// Whether each rank has a peer on its GPU, whose memory it can open.
bool has_cuda_ipc(const Rank& own) {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing sets these
  return device_api::gpu_count() == 1 && std::getenv("NCCL_HOSTID") == nullptr &&
         std::getenv("ANTIPHON_TEST_REFUSE_IPC") == nullptr &&
         own.runtime.transport_to(own.next) == "shm";
  // NOLINTEND(concurrency-mt-unsafe)
}

/// Repeats `exchange`, which sends at least `bytes`, until all ranks send them all by CUDA IPC.
/// The first chunks go through the host, while the ranks open each other's memory.
void check_that_ipc_takes_over(const Rank& own, std::size_t bytes,
                               const std::function<void()>& exchange) {
  const int rounds = has_cuda_ipc(own) ? 10'000 : 5;
  bool has_taken_over = false;
  for (int round = 0; round < rounds && !has_taken_over; ++round) {
    const Counters before = own.runtime.counters();
    exchange();
    const Counters after = own.runtime.counters();
    const bool is_by_ipc = after.cuda_ipc_bytes - before.cuda_ipc_bytes >= bytes &&
                           after.bytes_sent - before.bytes_sent < bytes / 10;
    has_taken_over = own.world.all_reduce(is_by_ipc ? 1 : 0).get() == own.size;
  }
  CHECK_EQ(has_taken_over, has_cuda_ipc(own));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(gpu_ipc)

ON_EVERY_RANK(ranks_that_share_a_gpu_reduce_without_the_host, .ranks = 2) {
  const DeviceVector data(stream_for(rank), std::vector(4 * large, 0));
  int round = 0;
  check_that_ipc_takes_over(*this, 2 * large * sizeof(int), [&] {
    data.write(std::vector(4 * large, ++round + rank));
    world.all_reduce(data.buffer()).get();
    CHECK_EQ(data.read(), std::vector(4 * large, (round * size) + (size * last / 2)));
  });
}

ON_EVERY_RANK(ranks_that_share_a_gpu_send_without_the_host, .ranks = 2) {
  // More chunks than a message may have on loan at once.
  constexpr std::size_t count = 20 * large;
  const DeviceVector out(stream_for(rank), std::vector(count, 0));
  const DeviceVector in(stream_for(rank), std::vector(count, 0));
  int round = 0;
  check_that_ipc_takes_over(*this, count * sizeof(int), [&] {
    out.write(numbers(count, ++round + rank));
    auto sent = world.send(out.buffer(), next);
    CHECK_EQ(world.recv_any_source(in.buffer()).get().source, previous);
    sent.get();
    CHECK_EQ(in.read(), numbers(count, round + previous));
  });
}

ON_EVERY_RANK(a_chunk_whose_sender_has_given_up_does_not_count, .ranks = 2) {
  if (!has_cuda_ipc(*this)) {
    return;
  }
  auto* const stream = stream_for(rank);
  constexpr std::size_t count = 17'000;  // So few chunks that the root sends them all at once.
  const DeviceVector data(stream, std::vector(count, 0));
  const DeviceVector other(stream_for(rank), std::vector(large, -1));
  const auto reduce_other = [&] { world.all_reduce(other.buffer(), ReduceOp::BOR).get(); };
  check_that_ipc_takes_over(*this, large, reduce_other);

  // The root's chunks wait at the other ranks, whose streams are held. It gives up, and its next
  // collective overwrites their slots.
  std::optional<StreamGate> gate;
  rank == 0 ? data.write(numbers(count, 1)) : static_cast<void>(gate.emplace(stream));
  const std::uint64_t before = runtime.counters().cuda_ipc_bytes;
  auto broadcast = world.keyed(1).broadcast(data.buffer(), 0);
  if (rank == 0) {
    while (runtime.counters().cuda_ipc_bytes < before + (count * sizeof(int))) {
      CHECK(!broadcast.wait_for(1ms));
    }
    broadcast.cancel();
    CHECK_FAILS(broadcast, cancelled);
  }
  synchronize();
  reduce_other();
  gate.reset();
  CHECK_FAILS(broadcast, cancelled, "rank 0");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
