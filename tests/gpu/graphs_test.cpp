#include "tests/gpu/on_gpu.hpp"

namespace test {

using device_api::Graph;

// Ranks that are threads synchronise around each capture, since an allocation on any thread would
// invalidate it.
BOOST_AUTO_TEST_SUITE(gpu_graphs)

ON_EVERY_RANK(collectives_are_captured_and_replayed) {
  if (!has_nccl_for(size)) {
    return;
  }
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector input(stream, std::vector(2 * large, 0));
  const DeviceVector sum(stream, std::vector(2 * large, 0));
  const DeviceVector all(stream, std::vector(2 * large * static_cast<std::size_t>(size), 0));
  const auto capture = [&] {
    // A strided buffer needs scratch memory, which must belong to the graph.
    auto reduced = world.all_reduce(every_other(sum), every_other(input));
    CHECK(reduced.ready() && reduced.result().ok());
    world.all_gather(all.buffer(), sum.buffer()).get();
  };
  world.all_reduce(every_other(sum), every_other(input)).get();
  world.all_gather(all.buffer(), sum.buffer()).get();
  input.write(std::vector(2 * large, 1));
  device_api::wait(stream);
  synchronize();
  const Graph graph(stream, capture);
  synchronize();
  CHECK_EQ(sum.read(), std::vector(2 * large, 0));

  const std::uint64_t operations = runtime.counters().operations_started;
  for (int step = 1; step <= 3; ++step) {
    input.write(std::vector(2 * large, step * (rank + 1)));
    graph.replay(stream);
    CHECK_EQ(std::ranges::count(all.read(), step * size * (size + 1) / 2),
             std::ptrdiff_t{large} * size);
  }
  CHECK_EQ(runtime.counters().operations_started, operations);
  warm_up(world, stream);
}

ON_EVERY_RANK(a_captured_collective_is_ordered_with_the_other_streams_of_the_graph) {
  if (!has_nccl_for(size)) {
    return;
  }
  auto* const stream = stream_for(rank);
  auto* const producer = stream_for(rank);
  auto* const consumer = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector source(stream, std::vector(large, 2));
  const DeviceVector input(producer, std::vector(large, 0));
  const DeviceVector sum(stream, std::vector(large, 0));
  const DeviceVector copy(consumer, std::vector(large, 0));
  synchronize();
  const Graph graph(stream, [&] {
    device_api::order_after(producer, stream);
    input.assign(source);
    order_after(consumer, world.all_reduce(sum.buffer(), input.buffer())).get();
    copy.assign(sum);
    device_api::order_after(stream, consumer);  // NOLINT(*-suspicious-call-argument)
  });
  synchronize();
  graph.replay(stream);
  device_api::wait(stream);
  CHECK_EQ(copy.read(), std::vector(large, 2 * size));
  synchronize();
}

ON_EVERY_RANK(what_cannot_be_captured_is_refused_and_the_group_goes_on, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  const Group unconnected = world.duplicate().get();
  synchronize();
  const Graph graph(stream, [&] {
    CHECK_FAILS(world.all_reduce(data.buffer(), ReduceOp::BXOR), unsupported, "CUDA graph");
    CHECK_FAILS(world.send(data.buffer(), next), unsupported, "only a collective");
    CHECK_FAILS(unconnected.all_reduce(data.buffer()), unsupported, "before the capture");
  });
  synchronize();
  const auto call = [&] {
    CHECK_FAILS(world.all_reduce(data.buffer()), unsupported, "All ranks must be capturing");
  };
  rank == 0 ? static_cast<void>(Graph(stream, call)) : call();
  synchronize();
  warm_up(world, stream);
}

ON_EVERY_RANK(calls_are_compared_at_the_capture, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large + (rank == 0 ? 1 : 0), 1));
  synchronize();
  const Graph graph(stream, [&] {
    CHECK_FAILS(world.all_reduce(data.buffer()), mismatch, "i32[70001]", "i32[70002]");
  });
  synchronize();
}

ON_EVERY_RANK(an_abort_of_the_communicator_aborts_a_group_that_has_graphs, .ranks = 2) {
  if (!has_nccl_for(size)) {
    return;
  }
  auto* const stream = stream_for(rank);
  const Group group = world.duplicate().get();
  warm_up(group, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  synchronize();
  const Graph graph(stream, [&] { group.all_reduce(data.buffer()).get(); });
  synchronize();
  auto unanswered = group.recv(0, rank);
  const StreamGate gate(stream);
  auto sum = group.keyed(1).all_reduce(data.buffer());
  order_after(stream, sum).get();
  synchronize();
  if (rank == 0) {
    sum.cancel();
  }
  CHECK_FAILS(unanswered, aborted, "CUDA graphs", "no longer valid");
  gate.open();
  CHECK(!sum.result());
}

ON_EVERY_RANK(operations_do_not_invalidate_a_capture_on_another_stream) {
  auto* const stream = stream_for(rank);
  auto* const capturing = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(6 * large, 1));
  const DeviceVector copy(capturing, std::vector(6 * large, 0));
  synchronize();
  const Graph graph(capturing, [&] {
    synchronize();
    world.all_reduce(every_other(data)).get();
    world.all_reduce(every_other(data), ReduceOp::BOR).get();  // It allocates pinned memory.
    copy.assign(data);
    synchronize();
  });
  synchronize();
  graph.replay(capturing);
  CHECK_EQ(std::ranges::count(copy.read(), size), std::ptrdiff_t{large} * (size > 1 ? 3 : 6));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
