// What a long-running rank keeps: records of failures and shrinks, and messages that nobody wants.

#include "tests/simulation/property.hpp"
#include "tests/support/process.hpp"

#include <array>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr std::size_t kept_failures = 64;

/// Limits on the records that a few thousand operations exceed.
Cluster short_history() {
  Cluster cluster;
  cluster.settings.max_failed_contexts = kept_failures;
  cluster.settings.log_level = LogLevel::off;
  return cluster;
}

/// Checks that the heap stops growing when `action(round)` is repeated.
void check_heap_stops_growing(const std::function<void(std::uint64_t)>& action) {
  // More rounds than any bounded table has entries, the flight recorder included.
  constexpr std::uint64_t rounds = 1500;
  const auto heap_after = [&](std::uint64_t first) {
    for (std::uint64_t round = first; round < first + rounds; ++round) {
      action(round);
    }
    return heap_bytes();
  };
  const std::size_t early = heap_after(0);
  const std::size_t late = heap_after(rounds);
  // Two ranks that each kept a single pointer for each round would exceed this.
  BOOST_CHECK_MESSAGE(late < early + (rounds * 2 * sizeof(void*)),
                      "the heap grew by " << (late - early) / rounds << " bytes in each round");
}

/// Two ranks with the default limits on messages, and a group of both besides the world. Rank 1
/// sends replies to rank 0, which no longer wants them.
struct LateReplies {
  /// Together they are larger than the default `backlog_bytes`.
  static constexpr int reply_count = 1500;

  static Cluster cluster() {
    Cluster defaults{.settings = {}};
    defaults.settings.log_level = LogLevel::off;
    return defaults;
  }

  LateReplies() {
    const auto groups = make_groups(simulation, {simulation.world(0), simulation.world(1)},
                                    [](const Group& world) { return world.duplicate(); });
    receiver = {groups[0]};
    sender = {groups[1]};
  }

  /// Each reply has a tag of its own.
  void send_replies(const std::function<Group(int)>& view_for) {
    for (int index = 0; index < reply_count; ++index) {
      sends.push_back(view_for(index).send(reply, 0, Tag{index}));
    }
    simulation.run_until_quiet();
  }

  /// Each reply has a key of its own too, and a large message follows them.
  void send_replies_on_many_keys() {
    send_replies(
        [&](int index) { return sender.front().keyed(static_cast<std::uint64_t>(index)); });
    sends.push_back(sender.front().send(large_reply, 0));
    simulation.run_until_quiet();
  }

  [[nodiscard]] std::uint64_t unexpected_messages() const {
    return simulation.counters(0).unmatched_messages;
  }

  void check_replies_are_gone() {
    simulation.run_until_quiet();
    CHECK_EQ(unexpected_messages(), 0U);
    CHECK_EQ(simulation.counters(0).unmatched_bytes, 0U);
    CHECK_EQ(std::ranges::count_if(sends, completed<void>), std::ssize(sends));

    // These sends complete without a receive only if the credit has come back.
    std::vector<Future<void>> later(reply_count / 3);
    std::ranges::generate(later, [&] { return simulation.world(1).send(reply, 0); });
    simulation.run_until_quiet();
    CHECK(std::ranges::all_of(later, [](auto& send) { return completed(send) && send.result(); }));
  }

  std::vector<int> reply = numbers(1000, 1);
  std::vector<int> large_reply = numbers(100'000, 2);
  Simulation simulation{0, 2, cluster()};
  // Each rank's handles of the group. Clearing the list drops the group on that rank.
  std::vector<Group> receiver;
  std::vector<Group> sender;
  std::vector<Future<void>> sends;
};

BOOST_AUTO_TEST_SUITE(simulated_retention)

BOOST_AUTO_TEST_CASE(cancelled_keyed_collectives_take_bounded_memory) {
  Simulation simulation(0, 2, short_history());
  std::uint64_t last_key = 0;
  check_heap_stops_growing([&](std::uint64_t key) {
    simulation.world(0).keyed(key).barrier().cancel();
    simulation.run_until_quiet();
    last_key = key;
  });
  // A rank that comes late still fails on each of the newest keys.
  for (std::uint64_t age = 0; age < kept_failures; ++age) {
    auto late = simulation.world(1).keyed(last_key - age).barrier();
    simulation.run_until_quiet();
    CHECK_FAILS(require_completed(late), cancelled);
  }
}

BOOST_AUTO_TEST_CASE(aborted_keys_take_bounded_memory) {
  Simulation simulation(0, 2, short_history());
  check_heap_stops_growing([&](std::uint64_t key) {
    simulation.world(0).keyed(key).abort();
    simulation.run_until_quiet();
  });
}

BOOST_AUTO_TEST_CASE(shrinks_take_bounded_memory) {
  Simulation simulation(0, 2, short_history());
  std::vector groups{simulation.world(0), simulation.world(1)};
  check_heap_stops_growing([&](std::uint64_t /*round*/) {
    groups = make_groups(simulation, groups, [](const Group& group) { return group.shrink(); });
  });
  CHECK_EQ(groups[1].size(), 2);
}

BOOST_FIXTURE_TEST_CASE(dropping_a_group_discards_the_messages_that_have_come, LateReplies) {
  send_replies_on_many_keys();
  CHECK(unexpected_messages() > 0 && !completed(sends.back()));
  receiver.clear();
  check_replies_are_gone();
}

BOOST_FIXTURE_TEST_CASE(messages_that_come_for_a_dropped_group_are_discarded, LateReplies) {
  receiver.clear();
  simulation.run_until_quiet();
  send_replies_on_many_keys();
  check_replies_are_gone();
}

BOOST_FIXTURE_TEST_CASE(a_keyed_view_keeps_its_groups_messages, LateReplies) {
  receiver = {receiver.front().keyed(5)};
  send_replies_on_many_keys();
  {
    auto wanted = receiver.front().recv_message(1, Tag{5});
    simulation.run_until_quiet();
    const Message message = require_completed(wanted).get();
    CHECK(std::ranges::equal(message.part<int>(), reply));
  }
  receiver.clear();
  check_replies_are_gone();
}

BOOST_FIXTURE_TEST_CASE(a_pending_receive_keeps_its_groups_messages, LateReplies) {
  {
    auto wanted = receiver.front().keyed(5).recv_message(1, Tag{5});
    receiver.clear();
    simulation.run_until_quiet();
    send_replies_on_many_keys();
    const Message message = require_completed(wanted).get();
    CHECK(std::ranges::equal(message.part<int>(), reply));
  }
  check_replies_are_gone();
}

BOOST_FIXTURE_TEST_CASE(wildcard_discards_remove_replies_that_came_too_late, LateReplies) {
  const Group view = receiver.front().keyed(7);
  auto too_early = view.discard(1, Tag{0}, {.timeout = 10ms});
  simulation.run_for(1s);
  CHECK_FAILS(require_completed(too_early), timeout);
  send_replies([&](int /*index*/) { return sender.front().keyed(7); });
  for (int index = 0; index < reply_count; ++index) {
    auto discarded = view.discard(any_source, any_tag);
    simulation.run_until_quiet();
    CHECK_EQ(require_completed(discarded).get().tag, Tag{index});
  }
  check_replies_are_gone();
}

BOOST_FIXTURE_TEST_CASE(aborting_a_key_removes_its_messages, LateReplies) {
  send_replies([&](int /*index*/) { return sender.front().keyed(7); });
  CHECK(unexpected_messages() > 0 && !completed(sends.back()));
  receiver.front().keyed(7).abort();
  check_replies_are_gone();
}

BOOST_AUTO_TEST_CASE(a_message_that_comes_before_its_group_is_made_is_kept) {
  for_each_seed(100, [](std::uint64_t seed) {
    const int value = 7;
    Simulation simulation(seed, 3, Cluster::from_seed(seed, 3));
    const auto make = [&](int rank) {
      return seed % 2 == 0 ? simulation.world(rank).duplicate() : simulation.world(rank).shrink();
    };
    std::array made{make(0), make(1), make(2)};
    while (!completed(made[1])) {
      BOOST_REQUIRE(simulation.elapsed() < 1s);
      simulation.run_steps(1);
    }
    const Group sender = made[1].get();
    auto sent = sender.send(value, 0);
    simulation.run_until_quiet();
    auto received = require_completed(made[0]).get().recv_message(1);
    simulation.run_until_quiet();
    CHECK_EQ(require_completed(received).get().value<int>(), value);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
