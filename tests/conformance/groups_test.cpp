#include "tests/conformance/conformance.hpp"

#include <thread>

namespace test {
namespace {

/// The world's rank of each member.
std::vector<int> members_of(const Group& group, const Group& world) {
  std::vector<int> members(static_cast<std::size_t>(group.size()));
  const int own = world.rank();
  group.all_gather(members, own).get();
  for (int rank = 0; const int member : members) {
    CHECK(group.translate(rank, world) == member && world.translate(member, group) == rank);
    ++rank;
  }
  return members;
}

BOOST_AUTO_TEST_SUITE(groups)

ON_EVERY_RANK(split_orders_by_key_and_then_by_rank) {
  const Group parity = world.split(rank % 2, -rank).get();
  std::vector<int> expected;
  for (int other = last; other >= 0; --other) {
    if (other % 2 == rank % 2) {
      expected.push_back(other);
    } else {
      CHECK(!world.translate(other, parity));
    }
  }
  CHECK_EQ(members_of(parity, world), expected);
  CHECK_EQ(members_of(parity.split(-7).get(), world), expected);
  CHECK_EQ(members_of(parity.duplicate().get(), world), expected);
  CHECK_EQ(parity.broadcast(numbers(large, rank), 0).get(), numbers(large, expected.front()));
}

ON_EVERY_RANK(a_rank_without_a_color_gets_no_group) {
  const auto rest = world.split(rank == 0 ? std::nullopt : std::optional(0)).get();
  CHECK_EQ(rest.has_value(), rank != 0);
  if (rest) {
    CHECK(rest->rank() == rank - 1 && rest->all_reduce(1).get() == size - 1);
  }
}

ON_EVERY_RANK(a_subgroup_needs_only_its_members, .ranks = 3) {
  auto undisturbed = rank == 0 ? Future<int>() : world.all_reduce(1);
  if (rank == 0 || rank == 2) {
    auto first = world.subgroup({2, 0});
    auto second = world.subgroup({2, 0});
    const std::vector pairs{first.get(), second.get()};
    CHECK_EQ(members_of(pairs[0], world), std::vector{2, 0});
    // These are two groups, so each rank can use them in a different order.
    const std::size_t own = rank == 0 ? 0 : 1;
    auto sum = pairs[own].all_reduce(std::size_t{own});
    CHECK_EQ(pairs[1 - own].all_reduce(1 - own).get(), 2 * (1 - own));
    CHECK_EQ(sum.get(), 2 * own);
  }
  CHECK_EQ((rank == 0 ? world.all_reduce(1) : std::move(undisturbed)).get(), size);
}

ON_EVERY_RANK(messages_stay_in_their_group_and_use_its_ranks) {
  const Group reversed = world.split(0, -rank).get();
  const int own = reversed.rank();
  const int before = (own + size - 1) % size;
  auto decoy = world.send(-1, previous);
  auto sent = reversed.send(numbers(large, own), (own + 1) % size);
  CHECK_EQ(reversed.probe(any_source).get().source, before);
  const auto received = reversed.recv_any_source(std::vector<int>(large)).get();
  CHECK(received.source == before && received.data == numbers(large, before));
  CHECK_EQ(world.recv(0, next).get().data, -1);
  when_all(std::move(decoy), std::move(sent)).get();
  CHECK_EQ(CHECK_FAILS(reversed.recv(0, before, {}, {.timeout = 1ms}), timeout),
           std::vector{before});
  synchronize();
}

ON_EVERY_RANK(a_failure_stays_in_its_group_and_names_its_ranks, .ranks = 2) {
  const Group reversed = world.split(0, -rank).get();
  const Group duplicate = reversed.duplicate().get();
  if (rank == 0) {
    auto barrier = reversed.barrier();
    barrier.cancel();
    barrier.wait();
  }
  synchronize();
  CHECK_EQ(CHECK_FAILS(reversed.barrier(), cancelled, "barrier #2"), std::vector{last});
  CHECK_EQ(duplicate.all_reduce(1).get(), size);
  CHECK_EQ(world.all_reduce(1).get(), size);
}

ON_EVERY_RANK(a_group_goes_on_when_a_rank_outside_it_has_left, .ranks = 3) {
  const Group rest = world.split(rank == 0 ? 1 : 0).get();
  if (rank != 0) {
    CHECK_FAILS(world.recv_message(0), peer_left);
    CHECK_EQ(rest.all_reduce(std::vector(large, 1)).get(), std::vector(large, size - 1));
    CHECK_EQ(world.subgroup({rank}).get().all_reduce(1).get(), 1);
  }
}

ON_EVERY_RANK(threads_can_make_and_use_groups_at_once) {
  std::vector<std::jthread> threads(3);
  for (int key = 0; std::jthread & thread : threads) {
    thread = std::jthread([this, key = key++] {
      std::vector<Future<int>> sums;
      for (int step = 0; step < 8; ++step) {
        const Group group =
            world.keyed(static_cast<std::uint64_t>(key)).split(0, rank * (key - 1)).get();
        sums.push_back(group.all_reduce(key + step));
      }
      for (int step = 0; auto& sum : sums) {
        CHECK_EQ(sum.get(), size * (key + step++));
      }
    });
  }
}

ON_EVERY_RANK(bad_members_are_named, .ranks = 2) {
  CHECK_FAILS(world.subgroup({next}), invalid_argument,
              "subgroup: `ranks` does not include the caller");
  CHECK_FAILS(world.subgroup({}), invalid_argument, "does not include the caller");
  CHECK_FAILS(world.subgroup({rank, rank}), invalid_argument, "twice");
  CHECK_FAILS(world.subgroup({rank, size}), invalid_argument, "`ranks` is");
  CHECK_FAILS([&] { return world.translate(size, world); }, invalid_argument, "translate: `rank`");
  if (rank < 2) {
    CHECK_FAILS(world.subgroup({rank, 1 - rank}), mismatch, "subgroup(its list of ranks");
  }
  CHECK_FAILS(rank == 0 ? world.duplicate() : world.split(0), mismatch, "duplicate()", "split()");
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
