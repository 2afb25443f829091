#include "tests/conformance/conformance.hpp"

#include <thread>

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(stop_tokens)

ON_EVERY_RANK(cancel_every_operation_that_was_given_one) {
  const std::stop_source source;
  const CallOptions options{.stop_token = source.get_token()};
  CHECK_EQ(world.all_reduce(1, {}, options).get(), size);
  auto received = world.recv(0, any_source, Tag{1}, options);
  auto sent = world.send(numbers(large, 0), next, Tag{2}, options);
  synchronize();
  const std::jthread other([&] { source.request_stop(); });
  CHECK_FAILS(received, cancelled);
  CHECK_FAILS(sent, cancelled);
  synchronize();
}

ON_EVERY_RANK(that_are_already_stopped_start_no_operation) {
  const std::stop_source source;
  source.request_stop();
  const CallOptions options{.stop_token = source.get_token()};
  CHECK_FAILS(world.send(1, next, {}, options), cancelled, "before it began");
  auto sent = world.send(2, next);
  CHECK_EQ(world.recv(0, previous).get().data, 2);
  CHECK_FAILS(world.keyed(1).barrier(rank == 0 ? options : CallOptions()), cancelled, "at rank 0");
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(discarding)

ON_EVERY_RANK(drops_one_message_whether_it_comes_before_or_after, .backlog_bytes = 1024) {
  for (const std::size_t count : {small, large}) {
    auto before = world.discard(previous, Tag{1});
    synchronize();
    std::vector<Future<std::vector<int>>> sends;
    for (const int tag : {2, 2, 2, 2, 2, 1, 3, 1}) {
      sends.push_back(world.send(numbers(count, static_cast<int>(sends.size())), next,
                                 Tag{tag}));  // NOLINT(*-vector-operation)
    }
    CHECK(before.get().source == previous && before.get().count == count);
    CHECK_EQ(world.discard(any_source, Tag{3}).get().tag, Tag{3});
    CHECK_EQ(world.recv(std::vector<int>(count), previous, Tag{1}).get().data, numbers(count, 7));
    for (int left = 5; left > 0; --left) {
      world.discard(previous, any_tag).get();
    }
    CHECK(when_all(std::move(sends)).result().ok());
    synchronize();
    CHECK_EQ(runtime.counters().unmatched_messages, 0U);
  }
  CHECK(runtime.counters().bytes_received < 2 * large * sizeof(int));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(aborting)

ON_EVERY_RANK(a_group_fails_all_of_it_on_every_member_and_nothing_else) {
  const Group group = world.duplicate().get();
  auto received = group.recv(0, any_source, Tag{1});
  auto sent = group.keyed(4).send(numbers(large, 0), next, Tag{2});
  auto summed = rank == last ? Future<int>() : group.keyed(5).all_reduce(1);
  synchronize();
  if (rank == last) {
    std::jthread([&] { group.abort("the disk is full"); }).join();
    summed = group.keyed(5).all_reduce(1);
  }
  const std::string reason =
      "rank " + std::to_string(last) + " aborted the group: the disk is full";
  CHECK_EQ(CHECK_FAILS(received, aborted, reason), std::vector{last});
  CHECK_FAILS(sent, aborted, reason);
  CHECK_FAILS(summed, aborted, reason);
  CHECK_FAILS(group.barrier(), aborted, reason);
  CHECK_FAILS(group.subgroup({rank}), aborted, reason);
  CHECK_FAILS(group.keyed(6).send(1, next), aborted, reason);
  CHECK_EQ(world.all_reduce(1).get(), size);
  CHECK_EQ(group.shrink().get().all_reduce(1).get(), size);
}

ON_EVERY_RANK(a_key_leaves_its_group_usable) {
  auto received = world.keyed(1).recv(0, any_source);
  if (rank == 0) {
    world.keyed(1).abort();
  }
  CHECK_FAILS(received, aborted, "rank 0 aborted key 1");
  CHECK_FAILS(world.keyed(1).barrier(), aborted);
  CHECK_EQ(world.keyed(2).all_reduce(1).get() + world.all_reduce(1).get(), 2 * size);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(shrinking)

ON_EVERY_RANK(repairs_a_group_after_a_mismatch_as_often_as_asked, .ranks = 2) {
  CHECK_FAILS(world.all_reduce(1, rank == 0 ? ReduceOp::SUM : ReduceOp::MAX), mismatch);
  auto first = world.shrink();
  auto second = world.shrink();
  const std::array groups{first.get(), second.get()};
  // These are different groups, so each has its own order of collectives.
  auto early = groups.at(rank % 2 == 0 ? 0 : 1).all_reduce(rank % 2 == 0 ? 1 : 10);
  auto late = groups.at(rank % 2 == 0 ? 1 : 0).all_reduce(rank % 2 == 0 ? 10 : 1);
  CHECK_EQ(early.get(), (rank % 2 == 0 ? 1 : 10) * size);
  CHECK_EQ(late.get(), (rank % 2 == 0 ? 10 : 1) * size);
  CHECK(groups[0].rank() == rank && groups[1].size() == size);
}

ON_EVERY_RANK(leaves_out_a_rank_0_that_has_shut_down, .ranks = 2) {
  synchronize();
  if (rank == 0) {
    return;
  }
  CHECK_FAILS(world.barrier(), peer_left, "rank 0");
  const Group rest = world.shrink().get();
  CHECK(rest.rank() == rank - 1 && rest.translate(0, world) == 1);
  CHECK_EQ(rest.all_reduce(std::vector<int>(large, 1)).get(), std::vector<int>(large, size - 1));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
