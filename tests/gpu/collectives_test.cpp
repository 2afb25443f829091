#include "tests/gpu/on_gpu.hpp"
#include "tests/support/random_collective.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <list>
#include <set>
#include <thread>

namespace test {
namespace {

/// Checks random collectives. This rank's buffers are on a GPU if `stream` is given.
void check_random_collectives(const Group& group, std::optional<CudaStream> stream) {
  std::mt19937_64 random(static_cast<std::uint64_t>(group.size()));
  std::deque<Data> memory;
  std::vector<std::pair<std::span<std::byte>, DeviceBytes>> copies;
  const auto allocate = [&](std::size_t bytes, bool) {
    return std::span(memory.emplace_back(bytes));
  };
  const RandomCollective::Upload upload = [&](std::span<std::byte> bytes) {
    return copies.emplace_back(bytes, DeviceBytes(*stream, bytes)).second.as(DataType::byte);
  };
  std::deque<RandomCollective> collectives;
  for (int index = 0; index < 6 * kind_count; ++index) {
    const auto kind = static_cast<Kind>(index % kind_count);
    collectives.emplace_back(random, kind, group.size(), index < 5 * kind_count ? 20 : 9000)
        .issue(group, allocate, stream ? upload : nullptr);
  }
  for (RandomCollective& collective : collectives) {
    collective.part(group.rank()).future.get();
  }
  for (const auto& [original, copy] : copies) {
    std::ranges::copy(copy.read_bytes(), original.begin());
  }
  for (RandomCollective& collective : collectives) {
    report(collective.is_right(group.rank()), {__FILE__, __LINE__}, collective.describe());
  }
}

/// Ones and twos of `type`, whose sums and products are exact in any order.
Data small_numbers(DataType type, std::size_t count, int rank) {
  const Data one = identity({type, RedOpType::PRODUCT}, 1);
  const Data two = reduce({type, RedOpType::SUM}, {one, one});
  Data data;
  for (std::size_t index = 0; index < count; ++index) {
    const Data& number = (index >> static_cast<unsigned>(rank)) % 2 == 0 ? one : two;
    data.insert(data.end(), number.begin(), number.end());
  }
  return data;
}

bool nccl_has(Reduction reduction, int ranks) {
  const bool scales = reduction.op == RedOpType::AVG || reduction.op == RedOpType::PREMUL_SUM;
  const bool is_wrong = reduction.type >= DataType::f16
                            ? reduction.op == RedOpType::MIN || reduction.op == RedOpType::MAX
                            : reduction.op == RedOpType::AVG;
  return !is_wrong && reduction.type != DataType::i16 && reduction.type != DataType::u16 &&
         (scales ? ranks > 1 : reduction.op < RedOpType::BAND);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(gpu_collectives)

ON_EVERY_RANK(with_random_arguments_give_the_bits_of_the_reference_if_one_rank_asks) {
  check_random_collectives(rank == last ? world.reproducible() : world, stream_for(rank));
}

ON_EVERY_RANK(give_the_bits_of_the_reference_if_some_ranks_are_on_the_host, .ranks = 2) {
  for (const int on_host : {0, 1}) {
    check_random_collectives(world,
                             rank % 2 == on_host ? std::nullopt : std::optional(stream_for(rank)));
  }
  CHECK_EQ(runtime.counters().nccl_operations, 0U);
}

ON_EVERY_RANK(a_rank_with_host_buffers_restarts_from_its_input_if_another_uses_a_gpu, .ranks = 2) {
  for (const int on_host : {0, 1}) {
    const auto in_place = [&](const auto& collective) {
      std::vector numbers(small, 3.0F);
      if (rank == on_host) {
        collective(numbers).get();
        return numbers.back();
      }
      const DeviceVector on_gpu(stream_for(rank), numbers);
      collective(on_gpu.buffer()).get();
      return on_gpu.read().back();
    };
    for (const ReduceOp& op : {ReduceOp(), ReduceOp::premul_sum(2)}) {
      const float term = op == ReduceOp() ? 3 : 6;
      CHECK_EQ(in_place([&](const Buffer& data) { return world.all_reduce(data, op); }),
               term * static_cast<float>(size));
      CHECK_EQ(in_place([&](const Buffer& data) { return world.scan(data, op); }),
               term * static_cast<float>(rank + 1));
      CHECK_EQ(in_place([&](const Buffer& data) { return world.exclusive_scan(data, op); }),
               term * static_cast<float>(rank));
    }
    CHECK_EQ(in_place([&](const Buffer& data) { return world.all_reduce(data, RedOpType::AVG); }),
             3.0F);
  }
}

ON_EVERY_RANK(nccl_carries_every_reduction_that_it_gets_right) {
  // An average over three ranks would be rounded.
  const Group group =
      world.split(rank / static_cast<int>(std::bit_floor(static_cast<unsigned>(size)))).get();
  auto* const stream = stream_for(rank);
  for (const Reduction reduction : all_reductions()) {
    const ReduceOp op =
        reduction.op == RedOpType::PREMUL_SUM ? ReduceOp::premul_sum(rank + 2) : reduction.op;
    Data on_host = small_numbers(reduction.type, 70, group.rank());
    const DeviceBytes data(stream, on_host);
    const std::uint64_t launches = runtime.counters().nccl_operations;
    group.all_reduce(data.as(reduction.type), op).get();
    group.all_reduce(buffer_of(on_host, reduction.type), op).get();
    const bool by_nccl = runtime.counters().nccl_operations > launches;
    report(std::ranges::equal(data.read_bytes(), on_host) &&
               (!has_nccl_for(size) || by_nccl == nccl_has(reduction, group.size())),
           {__FILE__, __LINE__}, describe(reduction, 70));
  }
}

ON_EVERY_RANK(a_factor_on_the_gpu_may_have_another_type_and_be_an_earlier_result) {
  auto* const stream = stream_for(rank);
  const auto ranks = static_cast<float>(size);
  const DeviceVector factor(stream, std::vector{1.0F});
  const DeviceVector halves(stream, std::vector(large, BFloat16(2.0F)));
  const DeviceVector whole(stream, std::vector(small, 2));
  std::vector on_host(small, 2.0);
  const ReduceOp op = ReduceOp::premul_sum(factor.buffer());
  std::array sums{world.all_reduce(factor.buffer()), world.all_reduce(halves.buffer(), op),
                  world.all_reduce(whole.buffer(), op)};
  std::ranges::for_each(sums, [](Future<void>& sum) { sum.get(); });
  CHECK_EQ(float{halves.read().back()}, 2 * ranks * ranks);
  CHECK_EQ(whole.read().back(), 2 * size * size);
  CHECK_FAILS(world.all_reduce(on_host, op), invalid_argument, "`factor` has a buffer on GPU");
  factor.write({0.5F});
  CHECK_FAILS(world.all_reduce(whole.buffer(), op), invalid_argument, "whole");
  synchronize();
}

// The fake NCCL fails this test if two ranks launch in different orders, and hangs on a longer
// cycle.
ON_EVERY_RANK(keys_groups_and_messages_launch_in_one_order_however_they_are_issued, .ranks = 2) {
  std::vector groups{world.keyed(1), world.keyed(2), world.split(0, -rank).get()};
  std::vector<Future<Group>> pairs;
  for (const int first : {rank, previous}) {
    pairs.push_back(
        world.keyed(10U + static_cast<unsigned>(first)).subgroup({first, (first + 1) % size}));
  }
  std::ranges::copy(when_all(std::move(pairs)).get(), std::back_inserter(groups));
  std::ranges::shuffle(groups, std::mt19937(static_cast<unsigned>(rank)));

  std::vector<std::jthread> threads;
  threads.reserve(groups.size());
  for (const Group& group : groups) {
    threads.emplace_back([this, group] {
      auto* const stream = stream_for(rank);
      const int own = group.rank();
      const int before = (own + group.size() - 1) % group.size();
      const DeviceVector sum(stream, std::vector(small, 1U));
      const DeviceVector out(stream, numbers(2000, own));
      const DeviceVector in(stream, numbers(2000, -1));
      unsigned expected = 1;
      for (int step = 0; step < 12; ++step, expected *= static_cast<unsigned>(group.size())) {
        when_all(group.send(out.buffer(), (own + 1) % group.size()), group.all_reduce(sum.buffer()),
                 group.recv_any_source(in.buffer()))
            .get();
      }
      CHECK(sum.read() == std::vector(small, expected) && in.read() == numbers(2000, before));
    });
  }
  threads.clear();
  CHECK(!has_nccl_for(size) || runtime.counters().nccl_operations == groups.size() * 12 * 3);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu_messages)

ON_EVERY_RANK(are_received_from_any_source_by_tag, .ranks = 2) {
  auto* const stream = stream_for(rank);
  const auto length = [](int source, int tag) {
    return (tag == 1 ? large : small) + static_cast<unsigned>(source);
  };
  if (rank != 0) {
    const DeviceVector one(stream, numbers(length(rank, 1), rank));
    const DeviceVector two(stream, numbers(length(rank, 2), -rank));
    when_all(world.send(one.buffer(), 0, Tag{1}), world.send(two.buffer(), 0, Tag{2})).get();
    return;
  }
  const DeviceVector data(stream, std::vector<int>(2 * large));
  for (const int tag : {2, 1}) {
    std::set<int> sources;
    for (int left = last; left > 0; --left) {
      const Status status = world.recv_any_source(data.buffer(), Tag{tag}).get();
      std::vector<int> received = data.read();
      received.resize(status.count);
      CHECK_EQ(received,
               numbers(length(status.source, tag), tag == 1 ? status.source : -status.source));
      CHECK(sources.insert(status.source).second);
    }
  }
  CHECK(!has_nccl_for(size) || runtime.counters().nccl_operations == static_cast<unsigned>(last));
}

ON_EVERY_RANK(cross_between_all_ranks_at_once_whatever_order_they_are_received_in) {
  auto* const stream = stream_for(rank);
  constexpr int each = 4;
  std::list<DeviceVector<int>> out;
  std::vector<std::pair<int, DeviceVector<int>>> in;
  for (int index = 0; index < each * size; ++index) {
    out.emplace_back(stream, numbers(3000, (rank * each) + (index % each)));
    in.emplace_back(index, DeviceVector(stream, std::vector<int>(3000)));
  }
  std::ranges::shuffle(in, std::mt19937(static_cast<unsigned>(rank)));
  Scope scope;
  for (int index = 0; const auto& data : out) {
    scope.spawn(world.send(data.buffer(), index / each, Tag{index % each}));
    ++index;
  }
  for (const auto& [index, data] : in) {
    scope.spawn(world.recv(data.buffer(), index / each, Tag{index % each}));
  }
  scope.join().get();
  for (const auto& [index, data] : in) {
    CHECK_EQ(data.read(), numbers(3000, index));
  }
}

ON_EVERY_RANK(go_from_a_gpu_to_the_host_and_back) {
  auto* const stream = stream_for(rank);
  for (const std::size_t count : {small, 8 * large}) {
    const DeviceVector data(stream, numbers(count, rank));
    auto down = world.send(data.buffer(), next);
    auto on_host = world.recv(std::vector<int>(count), previous).get().data;
    CHECK_EQ(on_host, numbers(count, previous));
    down.get();

    auto up = world.send(on_host, next);
    world.recv(data.buffer(), previous).get();
    up.get();
    const int origin = (previous + last) % size;
    CHECK_EQ(data.read(), numbers(count, origin));

    auto mixed = world.send(parts(rank, data.buffer()), previous);
    const Message message = world.recv_message(any_source).get();
    CHECK(message.value<int>() == next && std::ranges::equal(message.part<int>(1), on_host));
    mixed.get();
    synchronize();
  }
  CHECK_EQ(runtime.counters().nccl_operations, 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
