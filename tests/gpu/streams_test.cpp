#include "tests/gpu/on_gpu.hpp"

namespace test {

BOOST_AUTO_TEST_SUITE(gpu_streams)

ON_EVERY_RANK(a_collective_begins_after_the_work_on_its_stream_and_blocks_nobody) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  for (const RedOpType op : {RedOpType::SUM, RedOpType::BXOR}) {
    for (const std::size_t count : {small, large}) {
      const DeviceVector data(stream, std::vector(count, 7));
      synchronize();
      const StreamGate gate(stream);
      data.write(std::vector(count, 1 << rank));
      auto sum = world.all_reduce(data.buffer(), op);
      CHECK_EQ(world.keyed(1).all_reduce(1).get(), size);
      CHECK(!sum.wait_for(2ms));
      synchronize();
      gate.open();
      sum.get();
      CHECK_EQ(data.read(), std::vector(count, (1 << size) - 1));
    }
  }
}

ON_EVERY_RANK(sends_and_receives_begin_after_the_work_on_their_streams) {
  auto* const sending = stream_for(rank);
  auto* const receiving = stream_for(rank);
  for (const bool is_warm : {false, true}) {
    for (const std::size_t count : {small, 4 * large}) {
      const DeviceVector out(sending, std::vector(count, 7));
      const DeviceVector in(receiving, std::vector(count, 7));
      synchronize();
      std::optional<StreamGate> gates[2];
      if (is_warm) {
        gates[0].emplace(sending);
        gates[1].emplace(receiving);
      }
      out.write(numbers(count, rank));
      in.write(std::vector(count, 8));
      auto sent = world.send(out.buffer(), next);
      auto received = world.recv(in.buffer(), previous);
      CHECK(!is_warm || (!sent.wait_for(2ms) && !received.ready()));
      gates[0].reset();
      CHECK(!is_warm || !received.wait_for(2ms));
      gates[1].reset();
      when_all(std::move(sent), std::move(received)).get();
      CHECK_EQ(in.read(), numbers(count, previous));
    }
  }
}

ON_EVERY_RANK(an_operation_follows_the_streams_of_all_its_buffers) {
  auto* const first = stream_for(rank);
  auto* const second = stream_for(rank);
  warm_up(world, first);
  for (const int late : {0, 1, 2}) {
    const std::array streams{first, second, stream_for(rank)};
    const DeviceVector output(streams[0], std::vector(large, 0.0F));
    const DeviceVector input(streams[1], std::vector(large, 0.0F));
    const DeviceVector factor(streams[2], std::vector{0.0F});
    synchronize();
    const StreamGate gate(streams.at(static_cast<std::size_t>(late)));
    output.write(std::vector(large, -1.0F));
    input.write(std::vector(large, 3.0F));
    factor.write({static_cast<float>(rank + 1)});
    auto sum =
        world.all_reduce(output.buffer(), input.buffer(), ReduceOp::premul_sum(factor.buffer()));
    CHECK(!sum.wait_for(2ms));
    gate.open();
    sum.get();
    CHECK_EQ(output.read(), std::vector(large, 1.5F * static_cast<float>(size * (size + 1))));
  }
}

ON_EVERY_RANK(a_stream_can_be_ordered_after_an_operation_that_has_not_run) {
  auto* const producer = stream_for(rank);
  auto* const consumer = stream_for(rank);
  warm_up(world, producer);
  const DeviceVector data(producer, std::vector(large, 1));
  const DeviceVector copy(consumer, std::vector(large, 0));
  synchronize();
  const StreamGate gate(producer);
  auto first = world.all_reduce(data.buffer());
  auto second = world.all_reduce(data.buffer());
  auto ordered = order_after(consumer, second);
  if (!has_nccl_for(size)) {
    CHECK(!ordered.wait_for(2ms));
    gate.open();
  }
  ordered.get();
  CHECK_EQ(second.ready(), !has_nccl_for(size));
  copy.assign(data);
  gate.open();
  CHECK_EQ(copy.read(), std::vector(large, size * size));
  second.get();
  CHECK(order_after(consumer, first).result().ok());
}

ON_EVERY_RANK(being_ordered_does_not_mean_success, .ranks = 2) {
  if (!has_nccl_for(size)) {
    return;
  }
  auto* const stream = stream_for(rank);
  auto* const consumer = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  synchronize();
  const StreamGate gate(stream);
  if (rank != 0) {
    gate.open();
  }
  auto sum = world.all_reduce(data.buffer());
  order_after(consumer, sum).get();
  synchronize();
  if (rank == 1) {
    sum.cancel();
    sum.wait();
  }
  synchronize();
  gate.open();
  CHECK_FAILS(sum, cancelled, "rank 1");
  device_api::wait(consumer);
  synchronize();
}

ON_EVERY_RANK(ordering_after_any_other_future_ends_as_that_does) {
  auto* const stream = stream_for(rank);
  CHECK_FAILS(order_after(stream, world.send(0, size)), invalid_argument, "`to`");
  auto unanswered = world.recv(0, rank);
  auto ordered = order_after(stream, unanswered);
  ordered.cancel();
  CHECK_FAILS(ordered, cancelled);
  CHECK_FAILS(unanswered, cancelled);
}

ON_EVERY_RANK(a_stream_that_is_stuck_is_named_and_its_buffer_is_left_alone) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  synchronize();
  std::optional<StreamGate> gate;
  if (rank == 0) {
    gate.emplace(stream);
  }
  auto bits = with_timeout_at_rank_0(answer_time, [&](const CallOptions& options) {
    return world.all_reduce(data.buffer(), ReduceOp::BOR, options);
  });
  CHECK_EQ(CHECK_FAILS(bits, timeout, "earlier work on"), std::vector{0});
  if (rank == 0) {
    CHECK_FAILS(world.send(data.buffer(), rank, {}, {.timeout = 1ms}), timeout);
    data.write(std::vector(large, 2));
    gate->open();
    CHECK_EQ(data.read(), std::vector(large, 2));
  }
  synchronize();
}

ON_EVERY_RANK(wrong_devices_and_streams_are_named_and_leave_the_group_usable) {
  auto* const stream = stream_for(rank);
  const DeviceVector data(stream, std::vector(8, 1.0F));
  std::array<float, 8> host{};
  CHECK(data.buffer().device() == Device{DeviceType::cuda, rank % cuda_device_count()});
  CHECK_FAILS(world.all_reduce(cuda_buffer(host.data(), host.size(), stream)), invalid_argument,
              "`data` is declared to be on GPU", "not an address on that GPU");
  CHECK_FAILS(world.all_reduce(host, data.buffer()), invalid_argument,
              "`input` has a buffer on GPU", "`output` has one in host memory");
  CHECK_FAILS([&] { return span_of<float>(data.buffer()); }, invalid_argument,
              "not in host memory");
  CHECK_FAILS([&] { kernels::add(host, data.buffer()); }, invalid_argument, "different devices");
  if (device_api::gpu_count() > 1) {
    const DeviceVector elsewhere(stream_for(rank + 1), std::vector(8, 1.0F));
    CHECK_FAILS(world.all_reduce(data.buffer(), elsewhere.buffer()), invalid_argument, "one GPU");
    const Buffer crossed(data.buffer().data(), 8, DataType::f32, data.buffer().device(),
                         elsewhere.buffer().stream());
    CHECK_FAILS(world.all_reduce(crossed), invalid_argument);
  }
  warm_up(world, stream_for(rank));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
