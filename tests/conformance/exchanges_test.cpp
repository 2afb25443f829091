#include "tests/conformance/conformance.hpp"

#include <algorithm>

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(exchanges)

ON_EVERY_RANK(a_probe_sizes_a_message_and_leaves_it_there) {
  for (const std::size_t count : {small, large}) {
    auto early = world.probe(previous, any_tag);
    auto sent = world.send(numbers(count, rank), next, Tag{count});
    for (const Envelope& found : {early.get(), world.probe(any_source, Tag{count}).get()}) {
      CHECK(found == Status{previous, Tag{count}, count});
      CHECK(found.type == DataType::i32 && found.part_count == 1);
    }
    CHECK_EQ(world.recv(std::vector<int>(count), previous, Tag{count}).get().data,
             numbers(count, previous));
    sent.get();
  }
  CHECK_FAILS(world.probe(previous, any_tag, {.timeout = 1ms}), timeout, "probe: timed out");
  synchronize();
}

// After a few receives that were posted in time, the sender stops waiting for clear-to-send.
ON_EVERY_RANK(large_messages_arrive_whether_their_receives_are_early_or_late) {
  for (int round = 0; round < 12; ++round) {
    const std::vector<int> data = numbers(large, rank + round);
    std::vector<int> copy(large);
    const bool is_early = round % 6 != 5;
    auto received = is_early ? world.recv(copy, previous) : Future<Status>();
    synchronize();
    auto sent = world.send(data, next);
    if (!is_early) {
      world.probe(previous).get();
      received = world.recv(copy, previous);
    }
    received.get();
    sent.get();
    CHECK(copy == numbers(large, previous + round));
  }
}

ON_EVERY_RANK(no_rank_does_nothing) {
  int value = 7;
  CHECK_EQ(world.send(numbers(large, 0), no_rank).get(), numbers(large, 0));
  CHECK(world.recv(value, no_rank, Tag{3}).get() == Status{no_rank, Tag{3}, 0} && value == 7);
  CHECK_EQ(world.recv_message(no_rank).get().source(), no_rank);
  CHECK_EQ(world.probe({no_rank, no_rank}).get().source, no_rank);
  auto sent = world.send(8, rank);
  CHECK(world.recv(value, {no_rank, rank}).get().source == rank && value == 8);
  sent.get();
  CHECK_FAILS(world.broadcast(value, no_rank), invalid_argument, "`root`");
}

ON_EVERY_RANK(a_batch_exchanges_the_columns_of_a_grid) {
  constexpr std::size_t columns = 4;
  const int left = rank > 0 ? previous : no_rank;
  const int right = rank < last ? next : no_rank;
  for (const std::size_t rows : {small, large}) {
    std::vector<int> grid = numbers(rows * columns, rank);
    std::vector<int> expected = grid;
    const std::vector<int> on_the_left = numbers(grid.size(), rank - 1);
    const std::vector<int> on_the_right = numbers(grid.size(), rank + 1);
    for (std::size_t row = 0; row < grid.size(); row += columns) {
      expected[row] = rank > 0 ? on_the_left[row + 2] : grid[row];
      expected[row + 3] = rank < last ? on_the_right[row + 1] : grid[row + 3];
    }
    const auto column = [&](std::size_t index) { return strided(&grid[index], rows, columns); };
    Batch halo;
    halo.send(column(1), left).send(column(2), right).recv(column(0), left).recv(column(3), right);
    const std::vector<Status> statuses = world.batch_send_recv(halo).get();
    CHECK(statuses == std::vector<Status>{{left, {}, rank > 0 ? rows : 0},
                                          {right, {}, rank < last ? rows : 0}});
    CHECK_EQ(grid, expected);
  }
  CHECK(world.batch_send_recv({}).get().empty());
}

ON_EVERY_RANK(a_strided_buffer_matches_a_contiguous_one) {
  for (const std::size_t count : {small, large}) {
    std::vector<int> spread(3 * count);
    auto sent = world.send(numbers(count, rank), next);
    CHECK_EQ(world.recv(strided(spread.data(), (count + 1) / 2, 5, 2), previous).get().count,
             count);
    CHECK_EQ(spread[2], 0);
    auto back =
        world.send(parts(rank, Buffer(spread.data(), count).with_stride(5, 2)), previous, Tag{1});
    const Message message = world.recv_message(next, Tag{1}).get();
    CHECK(std::ranges::equal(message.part<int>(1), numbers(count, rank)));
    when_all(std::move(sent), std::move(back)).get();
  }
}

ON_EVERY_RANK(a_bad_batch_starts_nothing) {
  int value = 1;
  int other = 2;
  CHECK_FAILS(world.batch_send_recv(Batch().send(value, next).recv(other, size)), invalid_argument,
              "batch_send_recv: `from`");
  CHECK_FAILS(world.batch_send_recv(Batch().send(value, next).recv(value, previous)),
              invalid_argument, "overlaps");
  auto unanswered = world.batch_send_recv(Batch().recv(value, previous).recv(other, previous));
  unanswered.cancel();
  CHECK_FAILS(unanswered, cancelled);
  CHECK_FAILS(world.with_timeout(1ms).batch_send_recv(Batch().recv(value, any_source)), timeout);
  synchronize();
  auto sent = world.send(3, next);
  CHECK_EQ(world.recv(0, previous).get().data, 3);
  sent.get();
}

ON_EVERY_RANK(a_batch_or_when_all_that_fails_consumes_no_message) {
  auto sent = world.send(7, next, Tag{1});
  world.probe(previous, Tag{1}).get();
  int data = 0;
  int never = 0;
  const auto fail_second = [&](auto first) {
    first.wait();
    auto second = world.recv(never, previous, Tag{2}, {.timeout = 1ms});
    CHECK_FAILS(when_all(std::move(first), std::move(second)), timeout);
  };
  fail_second(world.recv_message(previous, Tag{1}));
  fail_second(world.recv(0, previous, Tag{1}));
  const Batch batch = Batch().recv(data, previous, Tag{1}).recv(never, previous, Tag{2});
  CHECK_FAILS(world.batch_send_recv(batch, {.timeout = 1ms}), timeout);
  CHECK_EQ(world.recv(0, previous, Tag{1}).get().data, 7);
  sent.get();
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
