#include "tests/simulation/property.hpp"

#include <numeric>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A simulation with a heartbeat timeout of 10 s, and by default a host for each rank.
struct RecoverySimulation : Simulation {
  explicit RecoverySimulation(int size, bool one_host = false)
      : Simulation(0, size, cluster(size, one_host)) {}

  static Cluster cluster(int size, bool one_host) {
    Cluster cluster{.hosts = std::vector<int>(one_host ? 0U : static_cast<std::size_t>(size))};
    std::iota(cluster.hosts.begin(), cluster.hosts.end(), 0);
    cluster.settings.heartbeat_timeout = 10s;
    return cluster;
  }

  template <class Call>
  auto on(const std::vector<int>& ranks, Call call) {
    std::vector<decltype(call(world(0)))> futures(ranks.size());
    std::ranges::transform(ranks, futures.begin(), [&](int rank) { return call(world(rank)); });
    run_until_quiet();
    return futures;
  }

  void connect_all() {
    std::vector<int> all(static_cast<std::size_t>(size()));
    std::iota(all.begin(), all.end(), 0);
    on(all, barrier);
  }

  static Future<void> barrier(const Group& group) { return group.barrier(); }
  static Future<Group> shrink(const Group& group) { return group.shrink(); }
};

BOOST_AUTO_TEST_SUITE(simulated_recovery)

BOOST_AUTO_TEST_CASE(an_interrupted_message_leaves_an_any_source_receive_waiting) {
  for (const bool dies : {false, true}) {
    RecoverySimulation hosts(3);
    hosts.connect_all();
    const std::vector<int> sent = numbers(1000, 1);
    std::vector<int> first(1000);
    std::vector<int> second(1000);
    auto broken = hosts.world(1).send(sent, 0);
    hosts.run_until_quiet();
    hosts.freeze(1);
    auto received = hosts.world(0).recv(first, any_source);
    auto later = hosts.world(0).recv(second, any_source);
    hosts.run_until_quiet();
    hosts.freeze(0);
    hosts.thaw(1);
    dies ? hosts.kill(1) : broken.cancel();
    hosts.thaw(0);
    hosts.run_until_quiet();

    auto whole = hosts.world(2).send(sent, 0);
    hosts.run_until_quiet();
    BOOST_REQUIRE(received.ready() && !later.ready());
    CHECK_EQ(received.get().source, 2);
    CHECK_EQ(first, sent);
  }
}

BOOST_AUTO_TEST_CASE(a_timeout_names_every_rank_that_never_came_and_what_each_did_last) {
  RecoverySimulation hosts(8);
  hosts.connect_all();
  auto elsewhere = hosts.world(6).with_name("loader").recv_message(any_source, Tag{3});
  hosts.run_for(2s);
  auto waiting = hosts.on({0, 2, 3, 4, 5, 7},
                          [](const Group& world) { return world.barrier({.timeout = 3s}); });
  hosts.run_for(3s + 10ms);
  for (auto& barrier : waiting) {
    const auto named = CHECK_FAILS(
        require_completed(barrier), timeout, "barrier #2 timed out after 3 s",
        "for ranks 1, 6 to call it", "rank 1 last called barrier() #1, which succeeded 4.5 s ago",
        R"(rank 6 last called recv_message(from any rank, tag 3) in "loader", which has been pending for 4.5 s)");
    CHECK_EQ(named, std::vector{1, 6});
  }
}

BOOST_AUTO_TEST_CASE(a_timeout_points_out_calls_that_may_be_in_the_wrong_group) {
  RecoverySimulation hosts(6);
  hosts.connect_all();
  auto made = hosts.on({0, 1, 2, 3, 4, 5}, [](const Group& world) { return world.duplicate(); });
  std::vector<Group> duplicates;
  std::ranges::transform(made, std::back_inserter(duplicates),
                         [](auto& each) { return require_completed(each).get(); });

  auto in_the_wrong_group = hosts.world(1).barrier();
  auto on_the_wrong_key = duplicates[2].keyed(7).barrier();
  auto sent = duplicates[3].send(1, 0);
  auto sent_in_wrong_group = hosts.world(4).send(1, 0);
  auto waiting = duplicates[0].barrier({.timeout = 1s});
  hosts.run_for(2s);
  CHECK_FAILS(require_completed(waiting), timeout,
              "rank 1 last called barrier() #3 (in another group), which has been pending",
              "rank 2 last called barrier() on key 7, which has been pending",
              "rank 3 last called send(4 bytes to rank 0, tag 0), which succeeded",
              "rank 4 last called send(4 bytes to rank 0, tag 0) (in another group), which",
              "rank 5 last called duplicate() #2, which succeeded");
}

BOOST_AUTO_TEST_CASE(a_mismatch_is_found_at_once_or_within_two_seconds_if_others_are_late) {
  RecoverySimulation pair(2);
  int value = 0;
  auto crossed =
      pair.on({0, 1}, [&](const Group& world) { return world.broadcast(value, 1 - world.rank()); });
  CHECK_FAILS(require_completed(crossed[0]), mismatch, "root 1", "root 0");
  CHECK(pair.elapsed() < 10ms);

  RecoverySimulation hosts(4);
  hosts.freeze(3);
  auto early =
      hosts.on({0, 1}, [&](const Group& world) { return world.broadcast(value, world.rank()); });
  hosts.run_for(1900ms);
  for (auto& broadcast : early) {
    CHECK_FAILS(require_completed(broadcast), mismatch, "root 0", "root 1",
                "rank 2 has made no call yet");
  }
  auto late = hosts.on({2}, RecoverySimulation::barrier);
  CHECK_FAILS(require_completed(late[0]), mismatch, "root 0", "root 1");
}

BOOST_AUTO_TEST_CASE(a_kill_is_reported_to_ranks_without_a_link_to_the_dead_rank) {
  RecoverySimulation hosts(16);
  auto first = hosts.on({0}, RecoverySimulation::barrier);
  hosts.kill(15);
  hosts.run_for(10ms);
  CHECK_EQ(CHECK_FAILS(require_completed(first[0]), peer_lost, "rank 15 was lost"),
           std::vector{15});
}

BOOST_AUTO_TEST_CASE(heartbeats_detect_a_frozen_rank_but_not_idling_or_a_pause_of_all_ranks) {
  RecoverySimulation hosts(4);
  hosts.connect_all();
  auto loss = hosts.world(0).next_lost_rank();
  hosts.run_for(5min);
  for (const auto action : {&Simulation::freeze, &Simulation::thaw}) {
    for (int rank = 0; rank < 4; ++rank) {
      (hosts.*action)(rank);
    }
    hosts.run_for(5min);
  }
  hosts.freeze(3);
  auto barrier = hosts.world(0).barrier();
  hosts.run_for(8s);
  CHECK(!completed(loss) && !completed(barrier));
  hosts.run_for(4100ms);
  CHECK(require_completed(loss).get().rank == 3);
  CHECK_FAILS(require_completed(barrier), peer_lost, "rank 3 was lost",
              "received no heartbeat from it for 10 s");
}

BOOST_AUTO_TEST_CASE(each_loss_is_reported_once_to_each_key_and_a_shutdown_is_no_loss) {
  RecoverySimulation hosts(4, /*one_host=*/true);
  const Group world = hosts.world(0);
  auto first = world.next_lost_rank();
  hosts.begin_shutdown(1);
  hosts.run_until_quiet();
  CHECK(!completed(first));
  for (const int rank : {3, 2}) {
    hosts.kill(rank);
    hosts.run_until_quiet();
  }
  const LostRank loss = require_completed(first).get();
  CHECK(loss.rank == 3 && loss.exited && loss.reason.starts_with("rank 3 was lost"));
  auto second = world.next_lost_rank();
  auto none = world.next_lost_rank();
  auto again = world.keyed(1).next_lost_rank();
  CHECK(require_completed(second).get().rank == 2 && require_completed(again).get().rank == 3);
  CHECK_FAILS(require_completed(none), peer_left, "no other member");
  CHECK_EQ(hosts.counters(0).ranks_lost, 2U);
}

BOOST_AUTO_TEST_CASE(one_of_two_carries_on_if_the_other_has_exited_but_not_while_it_is_silent) {
  RecoverySimulation hosts(2, /*one_host=*/true);
  hosts.freeze(0);
  auto refused = hosts.world(1).shrink();
  hosts.run_for(13s);
  CHECK_EQ(CHECK_FAILS(require_completed(refused), no_quorum, "1 of the 2"), std::vector{0});
  hosts.kill(0);
  hosts.run_until_quiet();
  auto alone = hosts.on({1}, RecoverySimulation::shrink);
  CHECK_EQ(require_completed(alone[0]).get().size(), 1);
}

BOOST_AUTO_TEST_CASE(only_the_majority_side_of_a_partition_can_shrink) {
  for (const int size : {4, 5}) {
    RecoverySimulation hosts(size);
    hosts.connect_all();
    hosts.network().cut_off = {0, 1};
    auto few = hosts.on({0, 1}, RecoverySimulation::shrink);
    auto rest =
        hosts.on(size == 4 ? std::vector{2, 3} : std::vector{2, 3, 4}, RecoverySimulation::shrink);
    hosts.run_for(40s);
    for (auto& shrunk : few) {
      CHECK_FAILS(require_completed(shrunk), no_quorum);
    }
    for (auto& shrunk : rest) {
      const auto result = require_completed(shrunk).result();
      CHECK(size == 4 ? !result && result.error().code() == ErrorCode::no_quorum
                      : result.value().size() == 3);
    }
    // The smaller side still has no quorum after the other ranks have finished and exited.
    hosts.network().cut_off.clear();
    for (int rank = 2; rank < size; ++rank) {
      hosts.kill(rank);
    }
    hosts.run_until_quiet();
    CHECK_FAILS(require_completed(hosts.on({0, 1}, RecoverySimulation::shrink)[1]), no_quorum);
  }
}

BOOST_AUTO_TEST_CASE(an_excluded_rank_that_wakes_is_ignored_and_told) {
  for (const bool one_host : {false, true}) {
    RecoverySimulation hosts(3, one_host);
    hosts.connect_all();
    hosts.freeze(0);
    auto shrunk = hosts.on({1, 2}, RecoverySimulation::shrink);
    auto served = hosts.world(1).recv_message(any_source);
    hosts.run_for(13s);
    CHECK_EQ(require_completed(shrunk[1]).get().rank(), 1);

    hosts.thaw(0);
    const int stale = 7;
    auto sent = hosts.world(0).send(stale, 1);
    auto barrier = hosts.world(0).barrier();
    auto own = hosts.world(0).shrink();
    hosts.run_for(1s);
    CHECK(!completed(served));
    CHECK_FAILS(require_completed(barrier), excluded, "has evicted rank 0");
    CHECK_FAILS(require_completed(own), excluded, "received no heartbeat from it for 10 s");
  }
}

BOOST_AUTO_TEST_CASE(a_shrink_that_times_out_names_who_is_missing_and_can_be_made_again) {
  RecoverySimulation hosts(4);
  hosts.connect_all();
  hosts.kill(0);
  auto with_timeout =
      hosts.on({1, 2}, [](const Group& world) { return world.shrink({.timeout = 1s}); });
  hosts.run_for(2s);
  for (auto& shrunk : with_timeout) {
    CHECK_EQ(CHECK_FAILS(require_completed(shrunk), timeout, "rank 3 last called barrier"),
             std::vector{3});
  }
  for (auto& shrunk : hosts.on({3, 2, 1}, RecoverySimulation::shrink)) {
    CHECK_EQ(require_completed(shrunk).get().size(), 3);
  }
  hosts.kill(2);
  for (auto& shrunk : hosts.on({3, 1}, RecoverySimulation::shrink)) {
    CHECK_EQ(require_completed(shrunk).get().size(), 2);
  }
}

BOOST_AUTO_TEST_CASE(an_abort_is_forwarded_to_ranks_that_its_caller_cannot_reach) {
  RecoverySimulation hosts(4);
  hosts.connect_all();
  auto unanswered = hosts.world(3).recv_message(any_source);
  hosts.network().cut_off = {0, 1};
  hosts.world(0).abort();
  hosts.run_until_quiet();
  hosts.network().cut_off = {0};
  hosts.run_until_quiet();
  CHECK_FAILS(require_completed(unanswered), aborted, "rank 0");
}

BOOST_AUTO_TEST_CASE(the_messages_of_an_aborted_group_and_its_keys_give_their_credit_back) {
  RecoverySimulation hosts(2);
  const int value = 0;
  auto waiting = hosts.on({0}, [&](const Group& world) { return world.keyed(1).send(value, 1); });
  CHECK_EQ(hosts.counters(1).unmatched_messages, 1U);
  hosts.freeze(1);
  auto late = hosts.on({0}, [&](const Group& world) { return world.keyed(2).send(value, 1); });
  hosts.thaw(1);
  hosts.on({1}, [](const Group& world) {
    world.abort();
    return 0;
  });
  CHECK_EQ(hosts.counters(1).unmatched_bytes, 0U);
}

BOOST_AUTO_TEST_CASE(a_key_that_failed_long_ago_still_fails) {
  RecoverySimulation hosts(2, /*one_host=*/true);
  for (std::uint64_t key = 0; key < 1100; ++key) {
    hosts.world(0).keyed(key).barrier().cancel();
  }
  hosts.run_until_quiet();
  auto oldest = hosts.world(1).keyed(0).barrier();
  auto newest = hosts.world(1).keyed(1099).barrier();
  CHECK_FAILS(require_completed(oldest), cancelled, "long ago");
  CHECK_FAILS(require_completed(newest), cancelled, "at rank 0");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
