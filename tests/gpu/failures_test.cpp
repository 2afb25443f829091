#include "tests/gpu/on_gpu.hpp"

#include <csignal>

namespace test {
namespace {

/// The last rank gets `signal` while the other ranks' kernels are waiting for its kernel.
void check_loss_of_last_rank(int signal) {
  Runtime runtime = Runtime::launch({.heartbeat_timeout = signal == SIGSTOP ? 3s : 60s});
  const Rank own{runtime};
  const auto [_, world, rank, size, next, previous, last] = own;
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  const DeviceVector message(stream, std::vector(large, 1));
  auto* const consumer = stream_for(rank);
  own.synchronize();
  std::optional<StreamGate> gate;
  if (rank == last) {
    gate.emplace(stream);
  }
  auto sum = world.all_reduce(data.buffer());
  auto sent = world.send(message.buffer(), rank != last ? last : no_rank);
  if (has_nccl_for(size)) {
    order_after(consumer, sum).get();
  }
  own.synchronize();
  if (rank == last) {
    for (int other = 0; other < last; ++other) {
      world.recv(0, any_source, Tag{1}).get();
    }
    std::raise(signal);
  }

  world.send(0, last, Tag{1}).get();
  CHECK_EQ(CHECK_FAILS(sum, peer_lost), std::vector{last});
  CHECK_FAILS(sent, peer_lost);
  const Group rest = world.shrink().get();
  CHECK_EQ(rest.size(), last);
  warm_up(rest, stream);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(gpu_failures)

ON_EVERY_RANK(ranks_that_differ_find_out_before_anything_is_launched, .ranks = 2) {
  const DeviceVector data(stream_for(rank), std::vector(large + (rank == 0 ? 1 : 0), 1));
  CHECK_FAILS(world.all_reduce(data.buffer()), mismatch, "i32[70001]", "i32[70002]");
  CHECK_EQ(runtime.counters().nccl_operations, 0U);
  warm_up(world.shrink().get(), stream_for(rank));
}

ON_EVERY_RANK(a_rank_that_never_comes_is_named_and_other_keys_go_on, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  std::uint64_t key = 0;
  const auto error = timeout_naming_only(last, [&](Timeout timeout) -> std::optional<Error> {
    const Group view = world.keyed(++key);
    if (rank == last) {
      synchronize();
      return std::nullopt;
    }
    return error_of(with_timeout_at_rank_0(timeout, [&](const CallOptions& options) {
      return view.all_reduce(data.buffer(), {}, options);
    }));
  });
  if (rank != last) {
    CHECK_EQ(CHECK_ERROR(error, timeout), std::vector{last});
  }
  warm_up(world, stream);
}

ON_EVERY_RANK(a_timeout_aborts_a_launch_and_the_group_gets_a_new_communicator, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  synchronize();
  std::optional<StreamGate> gate;
  if (rank == last) {
    gate.emplace(stream);
  }
  auto sum = with_timeout_at_rank_0(answer_time, [&](const CallOptions& options) {
    return world.keyed(1).all_reduce(data.buffer(), {}, options);
  });
  if (rank == 0) {
    CHECK_EQ(CHECK_FAILS(sum, timeout, "stream of rank"), std::vector{last});
  }
  synchronize();
  gate.reset();
  // In a staged collective, a late rank may find that all its data has already arrived.
  if (has_nccl_for(size) || !sum.result()) {
    CHECK_FAILS(sum, timeout);
  } else {
    CHECK_EQ(data.read(), std::vector(large, size));
  }
  warm_up(world, stream);
}

ON_EVERY_RANK(cancelling_at_any_moment_gives_the_right_result_or_an_error, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  const DeviceVector in(stream, std::vector(large, 1));
  for (unsigned round = 0; round < 12; ++round) {
    const Group group = world.keyed(round);
    device_api::wait(stream);
    data.write(std::vector(large, 1));
    auto sum = group.all_reduce(data.buffer());
    const bool is_impatient = static_cast<int>(round) % size == rank;
    if (is_impatient && !sum.wait_for(1us * (1U << round))) {
      sum.cancel();
    }
    CHECK(sum.result() ? data.read() == std::vector(large, size)
                       : sum.result().error().code() == ErrorCode::cancelled);

    synchronize();
    device_api::wait(stream);
    data.write(numbers(large, static_cast<int>(round)));
    auto sent = group.send(data.buffer(), next);
    auto received = group.recv(in.buffer(), previous);
    if (is_impatient && !received.wait_for(1us * (1U << round))) {
      received.cancel();
      if (!received.result()) {
        group.abort();
      }
    }
    CHECK(!received.result() || in.read() == numbers(large, static_cast<int>(round)));
    sent.wait();
    synchronize();
  }
  warm_up(world, stream);
}

ON_EVERY_RANK(a_receive_that_times_out_leaves_its_message_and_spares_the_others, .ranks = 2) {
  auto* const stream = stream_for(rank);
  const DeviceVector first(stream, numbers(large, rank));
  const DeviceVector second(stream_for(rank), numbers(large, -rank));
  const Group other = world.duplicate().get();
  if (rank == 1) {
    world.send(second.buffer(), 0).get();
    const StreamGate gate(stream);
    auto sent = world.send(first.buffer(), 0);
    auto bystander = other.send(second.buffer(), 0);
    world.recv(0, 0, Tag{1}).get();
    gate.open();
    when_all(std::move(sent), std::move(bystander)).get();
  } else if (rank == 0) {
    world.recv(first.buffer(), 1).get();
    other.probe(1).get();
    auto impatient = world.recv(first.buffer(), 1, {}, {.timeout = 50ms});
    auto bystander = other.recv(second.buffer(), 1);
    CHECK_FAILS(impatient, timeout);
    world.send(0, 1, Tag{1}).get();
    world.recv(first.buffer(), 1).get();
    bystander.get();
    CHECK(first.read() == numbers(large, 1) && second.read() == numbers(large, -1));
  }
}

ON_EVERY_RANK(a_group_works_after_it_has_shrunk_past_a_rank_that_left, .ranks = 2) {
  auto* const stream = stream_for(rank);
  warm_up(world, stream);
  const DeviceVector data(stream, std::vector(large, 1));
  synchronize();
  if (rank == 0) {
    auto abandoned = world.all_reduce(data.buffer());
    runtime.shutdown(0s);
    CHECK(abandoned.ready());
    return;
  }
  world.all_reduce(data.buffer()).wait();
  CHECK_FAILS(world.all_reduce(data.buffer()), peer_left, "rank 0");
  warm_up(world.shrink().get(), stream);
}

BOOST_AUTO_TEST_SUITE_END()

// Each of these tests needs its own job of three or more processes, whose last process may fail.
BOOST_AUTO_TEST_SUITE(losses, *boost::unit_test::disabled())

BOOST_AUTO_TEST_CASE(a_killed_rank) { check_loss_of_last_rank(SIGKILL); }

BOOST_AUTO_TEST_CASE(a_frozen_rank) { check_loss_of_last_rank(SIGSTOP); }

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
