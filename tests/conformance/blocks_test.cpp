#include "tests/conformance/conformance.hpp"
#include "tests/support/random_collective.hpp"

#include <algorithm>
#include <deque>
#include <numeric>

namespace test {
namespace {

/// The block that rank `from` sends to rank `to`. Some blocks are empty.
std::vector<int> block_for(int from, int to, std::size_t unit) {
  return numbers(static_cast<std::size_t>((from + (2 * to)) % 3) * unit, (10 * from) + to);
}

BOOST_AUTO_TEST_SUITE(every_collective)

ON_EVERY_RANK(with_random_arguments_gives_the_bits_of_the_reference) {
  std::mt19937_64 random(static_cast<std::uint64_t>(size));
  std::deque<Allocation<std::byte>> shared_memory;
  std::deque<Data> own_memory;
  const auto allocate = [&](std::size_t bytes, bool shared) {
    return shared ? std::span(shared_memory.emplace_back(runtime.allocate<std::byte>(bytes)))
                  : std::span(own_memory.emplace_back(bytes));
  };
  std::deque<RandomCollective> collectives;
  for (int index = 0; index < 6 * kind_count; ++index) {
    const auto kind = static_cast<Kind>(index % kind_count);
    const auto blocks = static_cast<std::size_t>(kind >= Kind::reduce_scatter ? size : 1);
    const std::size_t most =
        index < 4 * kind_count ? 20 : 40'000 / blocks / static_cast<std::size_t>(1 + (size / 4));
    collectives.emplace_back(random, kind, size, most).issue(world, allocate);
  }
  for (RandomCollective& collective : collectives) {
    collective.part(rank).future.get();
    report(collective.is_right(rank), {__FILE__, __LINE__}, collective.describe());
  }
}

ON_EVERY_RANK(reduce_leaves_the_other_ranks_data_alone, .ranks = 2) {
  using Numbers = std::vector<std::int64_t>;
  const Numbers own = rank == 0   ? Numbers{1, 2, 3, 4}
                      : rank == 1 ? Numbers{4, 5, 6, 7}
                                  : Numbers(4);
  CHECK_EQ(world.reduce(Numbers(own), 0).get(), rank == 0 ? Numbers{5, 7, 9, 11} : own);
  CHECK_EQ(world.reduce(std::vector(4 * large, 1), last).get(),
           std::vector(4 * large, rank == last ? size : 1));
}

ON_EVERY_RANK(scans_give_offsets) {
  CHECK_EQ(world.scan(rank + 1).get(), (rank + 1) * (rank + 2) / 2);
  CHECK_EQ(world.exclusive_scan(rank + 1).get(), rank * (rank + 1) / 2);
  CHECK_EQ(world.exclusive_scan(2, ReduceOp::PRODUCT).get(), 1 << rank);
  CHECK_EQ(world.exclusive_scan(std::vector(4 * large, 2)).get(), std::vector(4 * large, 2 * rank));
}

ON_EVERY_RANK(all_gather_and_reduce_scatter_undo_each_other) {
  const auto ranks = static_cast<std::size_t>(size);
  std::vector<int> own = numbers(large, rank);
  std::vector<int> all(large * ranks);
  world.all_gather(all, own).get();
  for (int other = 0; other < size; ++other) {
    CHECK(std::ranges::equal(std::span(all).subspan(large * static_cast<std::size_t>(other), large),
                             numbers(large, other)));
  }
  std::ranges::fill(own, 0);
  world.reduce_scatter(own, all, ReduceOp::MAX).get();
  CHECK_EQ(own, numbers(large, rank));
}

ON_EVERY_RANK(a_buffer_of_blocks_can_be_moved_in) {
  const auto ranks = static_cast<std::size_t>(size);
  std::vector<int> counted(ranks);
  std::iota(counted.begin(), counted.end(), 0);
  CHECK_EQ(world.all_gather(std::vector(ranks, rank)).get(), counted);
  CHECK_EQ(world.all_to_all(std::vector(ranks, rank)).get(), counted);
  CHECK_EQ(world.reduce_scatter(std::move(counted)).get()[static_cast<std::size_t>(rank)],
           rank * size);
}

ON_EVERY_RANK(only_the_root_need_know_the_counts) {
  for (const std::size_t unit : {small, large}) {
    std::vector<int> expected;
    std::vector<std::size_t> counts;
    for (int other = 0; rank == last && other < size; ++other) {
      std::ranges::copy(block_for(other, 1, unit), std::back_inserter(expected));
      counts.push_back(block_for(other, 1, unit).size());
    }
    std::vector<int> all(expected.size());
    std::vector<int> own = block_for(rank, 1, unit);
    world.gather({all, counts}, own, last).get();
    CHECK_EQ(all, expected);
    std::ranges::fill(own, 0);
    world.scatter(own, {all, counts}, last).get();
    CHECK_EQ(own, block_for(rank, 1, unit));
  }
}

// On shared memory, the first call may copy its blocks through the links, and the others use CMA.
ON_EVERY_RANK(all_to_all_of_large_blocks_can_be_repeated_with_other_buffers) {
  constexpr std::size_t count = 140'001;
  for (int call = 0; call < 3; ++call) {
    std::vector<int> sent;
    std::vector<int> expected;
    for (int other = 0; other < size; ++other) {
      std::ranges::copy(numbers(count, call + (rank * size) + other), std::back_inserter(sent));
      std::ranges::copy(numbers(count, call + (other * size) + rank), std::back_inserter(expected));
    }
    std::vector<int> received(sent.size());
    world.all_to_all(received, sent).get();
    CHECK(received == expected);
  }
}

ON_EVERY_RANK(all_to_all_takes_a_list_of_vectors) {
  for (const std::size_t unit : {small, large}) {
    std::vector<std::vector<int>> sent;
    std::vector<std::vector<int>> received;
    std::vector<std::vector<int>> expected;
    for (int other = 0; other < size; ++other) {
      sent.push_back(block_for(rank, other, unit));
      received.emplace_back(expected.emplace_back(block_for(other, rank, unit)).size());
    }
    world.all_to_all(received, sent).get();
    CHECK(received == expected);
  }
}

ON_EVERY_RANK(coalesced_forms_give_what_the_single_ones_do) {
  const auto ranks = static_cast<std::size_t>(size);
  for (const std::size_t count : {small, large}) {
    std::vector<int> a = numbers(count, rank);
    std::vector<int> none;
    double b = rank;
    std::vector<int> all_a(count * ranks);
    std::vector<double> all_b(ranks);
    std::vector<int> single(count * ranks);
    world.all_gather_coalesced({all_a, none, all_b}, {a, none, b}).get();
    world.all_gather(single, a).get();
    CHECK(all_a == single && all_b.back() == last);

    std::vector<int> ones(2 * ranks, 1);
    std::vector<int> c(2);
    world.reduce_scatter_coalesced({c, a}, {ones, all_a}, ReduceOp::SUM).get();
    world.reduce_scatter(single).get();
    CHECK_EQ(c, std::vector(2, size));
    CHECK(std::ranges::equal(
        a, std::span(single).subspan(count * static_cast<std::size_t>(rank), count)));

    world.broadcast_coalesced({b, a}, last).get();
    CHECK_EQ(b, last);
  }
  world.all_reduce_coalesced({}).get();
}

ON_EVERY_RANK(columns_of_one_grid_do_not_overlap) {
  constexpr std::size_t columns = 5;
  for (const std::size_t rows : {small, large}) {
    std::vector<int> grid(rows * columns, 1);
    world.all_reduce(strided(&grid[2], rows, columns, 2), strided(grid.data(), rows, columns, 2))
        .get();
    std::vector<int> expected(grid.size());
    std::ranges::generate(expected,
                          [&, at = 0U]() mutable { return at++ % columns / 2 == 1 ? size : 1; });
    CHECK_EQ(grid, expected);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(bad_blocks)

ON_EVERY_RANK(are_named_and_leave_the_group_usable, .ranks = 2) {
  const auto ranks = static_cast<std::size_t>(size);
  std::vector<int> all(2 * ranks);
  std::vector<int> odd((2 * ranks) + 1);
  std::vector<int> own(2);
  std::vector<float> reals(2);
  std::vector<int> counts(ranks, 2);
  CHECK_FAILS(world.all_gather(odd, own), invalid_argument, "`output`", "equal blocks");
  CHECK_FAILS(world.all_gather(all, reals), invalid_argument, "`input` is f32[2]", "i32[2]");
  CHECK_FAILS(world.all_gather({odd, counts}, own), invalid_argument, "add up to");
  CHECK_FAILS(world.all_gather({all, {1}}, own), invalid_argument, "has 1 counts");
  CHECK_FAILS(world.all_gather(all, std::span(all).subspan(1, 2)), invalid_argument, "overlaps");
  CHECK_FAILS(world.all_to_all(std::span(odd).subspan(1), std::span(odd).first(2 * ranks)),
              invalid_argument, "overlap");
  counts.front() = -2;
  CHECK_FAILS(world.reduce_scatter({all, counts}), invalid_argument, "count -2 for rank 0");
  CHECK_FAILS(world.gather(all, own, size), invalid_argument, "`root`");
  CHECK_FAILS(world.scatter(own, odd, 0), invalid_argument, "`input`");
  CHECK_FAILS(world.all_reduce_coalesced({own, reals}), invalid_argument, "the same type");
  CHECK_FAILS(world.all_reduce_coalesced({own, all, own}), invalid_argument, "overlap");
  CHECK_FAILS(world.all_gather_coalesced({all}, {own, own}), invalid_argument, "`outputs` has 1");
  CHECK_FAILS(world.broadcast(strided(all.data(), 4, 1, 2), 0), invalid_argument, "rows of 2");
  CHECK_EQ(world.all_reduce(1).get(), size);
}

ON_EVERY_RANK(counts_that_do_not_pair_up_fail_on_every_rank, .ranks = 2) {
  const auto ranks = static_cast<std::size_t>(size);
  std::vector<int> sent(ranks);
  std::vector<int> expected_counts(ranks, 1);
  expected_counts.back() = rank == 0 ? 2 : 1;
  std::vector<int> received(ranks + (rank == 0 ? 1 : 0));
  CHECK_FAILS(world.all_to_all({received, expected_counts}, sent), mismatch, "the count 2 for rank",
              "sends 1");
  CHECK_FAILS(world.gather({received, expected_counts}, rank, 0), mismatch, "the count 2 for rank",
              "sends 1");
  CHECK_EQ(world.all_reduce(1).get(), size);
}

ON_EVERY_RANK(counts_or_lists_that_differ_between_ranks_are_a_mismatch, .ranks = 2) {
  std::vector<int> counts(static_cast<std::size_t>(size));
  (rank == 0 ? counts.front() : counts.back()) = 3;
  std::vector<int> all(3);
  CHECK_FAILS(world.keyed(1).all_gather({all, counts}), mismatch, "i32[3] in uneven blocks");
  CHECK_FAILS(world.keyed(4).gather(rank == 0 ? Blocks(all, counts) : Blocks(),
                                    std::span(all).first(rank == 0 ? 3 : 0), 0),
              mismatch, "all must");
  world
      .gather(rank == 0 ? Blocks(all, counts) : Blocks{{}, Counts()},
              std::span(all).first(rank == 0 ? 3 : 0), 0)
      .get();
  const auto cut = static_cast<std::size_t>(rank == 0 ? 1 : 2);
  CHECK_FAILS(
      world.keyed(2).all_reduce_coalesced({std::span(all).first(cut), std::span(all).subspan(cut)}),
      mismatch, "all_reduce_coalesced(i32[3] in a list");
  CHECK_FAILS(rank == 0 ? world.keyed(3).scan(all) : world.keyed(3).exclusive_scan(all), mismatch,
              "called scan(i32[3], SUM)", "exclusive_scan");
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
