#include "tests/simulation/property.hpp"

#include <deque>
#include <set>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A few collectives on all ranks. As each completes, its result is checked and its buffers are
/// overwritten, as a program's would be. The library must not write those buffers again, and their
/// new contents must not affect another rank's result.
class Program {
 public:
  explicit Program(Simulation& simulation) : simulation_(simulation) {
    for (int index = 0; index < 3; ++index) {
      RandomCollective& collective =
          collectives_.emplace_back(draw_collective(simulation, simulation.size()));
      for (int rank = 0; rank < simulation.size(); ++rank) {
        issue(simulation, collective, simulation.world(rank), rank);
      }
    }
  }

  void run_steps(int steps) {
    for (reuse_finished_buffers(); steps > 0; --steps) {
      simulation_.run_steps(1);
      reuse_finished_buffers();
    }
  }

  Future<void>& future(std::size_t index, int rank) {
    return collectives_[index].part(rank).future;
  }

  /// Runs to the end. Only collectives from index `first` on may have failed, and only with one of
  /// `codes`.
  void check_outcome(std::size_t first, const std::set<ErrorCode>& codes) {
    run_steps(1000);
    simulation_.run_until_quiet();
    run_steps(0);
    for (std::size_t index = 0; index < collectives_.size(); ++index) {
      for (int rank = 0; rank < simulation_.size(); ++rank) {
        const auto result = require_completed(future(index, rank)).result();
        report(result.ok() || (index >= first && codes.contains(result.error().code())),
               {__FILE__, __LINE__}, result.ok() ? "" : result.error().what());
        const auto output = collectives_[index].part(rank).output;
        CHECK(std::ranges::count(output, reused) == std::ssize(output));
      }
    }
  }

 private:
  static constexpr std::byte reused{1};

  void reuse_finished_buffers() {
    for (RandomCollective& collective : collectives_) {
      for (int rank = 0; rank < simulation_.size(); ++rank) {
        RandomCollective::Part& part = collective.part(rank);
        if (completed(part.future) && finished_.insert(&part).second) {
          CHECK(!part.future.result() || collective.is_right(rank));
          std::ranges::fill(part.input, reused);
          std::ranges::fill(part.output, reused);
        }
      }
    }
  }

  Simulation& simulation_;
  std::deque<RandomCollective> collectives_;
  std::set<const RandomCollective::Part*> finished_;
};

/// Runs a program to a random point, and lets `inject_fault(simulation, program, rank)` end it.
template <class Disturb>
void at_random_points(Disturb inject_fault) {
  for_each_seed(150, [&](std::uint64_t seed) {
    const int size = 2 + static_cast<int>(seed % 6);
    Simulation simulation(seed, size, Cluster::from_seed(seed, size));
    Program program(simulation);
    program.run_steps(simulation.below(1 << simulation.below(12)));
    inject_fault(simulation, program, simulation.below(simulation.size()));
  });
}

BOOST_AUTO_TEST_SUITE(simulated_failures)

BOOST_AUTO_TEST_CASE(a_cancel_fails_that_collective_or_later_ones_and_gives_no_wrong_result) {
  at_random_points([](Simulation& simulation, Program& program, int rank) {
    const std::size_t index = simulation.below(3U);
    program.future(index, rank).cancel();
    program.check_outcome(index, {ErrorCode::cancelled});
  });
}

BOOST_AUTO_TEST_CASE(a_kill_leaves_no_survivor_waiting) {
  at_random_points([](Simulation& simulation, Program& program, int rank) {
    simulation.kill(rank);
    std::set codes{ErrorCode::peer_lost, ErrorCode::shutdown};
    if (simulation.network().heaps.empty()) {
      codes.insert(
          ErrorCode::peer_left);  // A rank that connects only now cannot tell how the peer ended.
    }
    program.check_outcome(0, codes);
  });
}

BOOST_AUTO_TEST_CASE(a_shutdown_leaves_no_other_rank_waiting) {
  at_random_points([](Simulation& simulation, Program& program, int rank) {
    std::size_t finished = 0;
    while (finished < 3 && completed(program.future(finished, rank))) {
      ++finished;
    }
    const auto closed = simulation.begin_shutdown(rank);
    program.check_outcome(finished, {ErrorCode::peer_left, ErrorCode::shutdown});
    CHECK(closed());
  });
}

BOOST_AUTO_TEST_CASE(a_kill_fails_just_the_messages_that_needed_that_rank) {
  Simulation simulation(0, 3);
  const Group world = simulation.world(0);
  const std::vector<int> data = numbers(1000, 0);
  auto dying = simulation.world(1).send(data, 0, Tag{1});
  auto half_received = world.recv_message(1, Tag{1});
  auto to_dead_rank = world.send(data, 1);
  auto from_dead_rank = world.recv_message(1);
  auto from_anybody = world.recv_message(any_source);
  auto from_anybody_else = world.recv_message(any_source);
  simulation.run_steps(20);
  simulation.kill(1);
  simulation.run_until_quiet();
  CHECK_EQ(CHECK_FAILS(require_completed(half_received), peer_lost, "rank 1 was lost"),
           std::vector{1});
  CHECK_FAILS(require_completed(to_dead_rank), peer_lost, "rank 1");
  CHECK_FAILS(require_completed(from_dead_rank), peer_lost, "rank 1");

  auto sent = simulation.world(2).send(data, 0);
  simulation.run_until_quiet();
  CHECK_EQ(require_completed(from_anybody).get().source(), 2);
  CHECK(!completed(from_anybody_else));
  simulation.kill(2);
  simulation.run_until_quiet();
  CHECK_EQ(CHECK_FAILS(require_completed(from_anybody_else), peer_lost), std::vector{1, 2});
}

BOOST_AUTO_TEST_CASE(a_kill_fails_just_the_groups_that_had_that_rank) {
  Simulation simulation(0, 4);
  std::vector<Future<Group>> halves(4);
  for (int rank = 0; auto& half : halves) {
    half = simulation.world(rank).split(rank / 2, -rank);
    ++rank;
  }
  simulation.run_until_quiet();
  const std::vector<Group> groups{require_completed(halves[0]).get(),
                                  require_completed(halves[1]).get(),
                                  require_completed(halves[2]).get()};
  auto spared = groups[0].barrier();
  auto pending = groups[2].barrier();
  auto from_any = groups[2].recv_message(any_source);
  simulation.kill(3);
  simulation.run_until_quiet();
  auto late = groups[1].barrier();
  simulation.run_until_quiet();
  CHECK(require_completed(spared).result().ok() && require_completed(late).result().ok());
  CHECK_EQ(
      CHECK_FAILS(require_completed(pending), peer_lost, "rank 0 (rank 3 of the world) was lost"),
      std::vector{0});
  CHECK_EQ(CHECK_FAILS(require_completed(from_any), peer_lost, "cannot arrive"), std::vector{0});
}

BOOST_AUTO_TEST_CASE(a_subgroup_that_fails_names_ranks_of_its_parent_and_can_be_tried_again) {
  Simulation simulation(0, 8);
  const std::vector members{7, 2, 5};
  auto with_timeout = simulation.world(2).subgroup(members, {.timeout = 1s});
  auto without_timeout = simulation.world(5).subgroup(members);
  simulation.run_for(2s);
  CHECK_EQ(CHECK_FAILS(require_completed(with_timeout), timeout, "at rank 2", "for rank 7"),
           std::vector{7});
  CHECK_FAILS(require_completed(without_timeout), timeout, "at rank 2");
  auto late = simulation.world(7).subgroup(members);
  CHECK_FAILS(require_completed(late), timeout, "only on another key");

  auto straight = simulation.world(3).subgroup({3, 6});
  auto crossed = simulation.world(6).subgroup({6, 3});
  std::vector<Future<Group>> again(members.size());
  std::ranges::transform(members, again.begin(), [&](int rank) {
    return simulation.world(rank).keyed(1).subgroup(members);
  });
  simulation.run_until_quiet();
  CHECK_EQ(CHECK_FAILS(require_completed(straight), mismatch), std::vector{3, 6});
  CHECK_EQ(require_completed(again.back()).get().rank(), 2);
}

BOOST_AUTO_TEST_CASE(a_refused_collective_that_nobody_joins_does_not_hold_its_group_for_ever) {
  Simulation simulation(0, 2);
  float value = 0;
  auto refused = simulation.world(0).all_reduce(value, ReduceOp::BAND);
  auto next = simulation.world(0).barrier({.timeout = 1s});
  simulation.run_for(2s);
  CHECK_FAILS(require_completed(next), timeout, "barrier #2");
  auto late = simulation.world(1).barrier();
  simulation.run_until_quiet();
  CHECK_FAILS(require_completed(late), timeout, "at rank 0");
}

BOOST_AUTO_TEST_CASE(a_receive_that_times_out_tells_of_a_message_with_another_tag) {
  Simulation simulation(0, 2);
  auto sent = simulation.world(1).send(simulation.memory(1, 4, false), 0, Tag{4});
  auto mistaken = simulation.world(0).recv_message(1, Tag{3}, {.timeout = 1s});
  simulation.run_for(2s);
  CHECK_FAILS(require_completed(mistaken), timeout,
              "tag 3 from rank 1, although a message with tag 4 from rank 1");
  auto corrected = simulation.world(0).recv_message(1, Tag{4});
  simulation.run_for(1s);
  CHECK(require_completed(sent).result().ok() && require_completed(corrected).result().ok());
}

BOOST_AUTO_TEST_CASE(the_default_timeout_is_ten_minutes_and_none_for_any_source) {
  Simulation simulation(0, 2);
  auto barrier = simulation.world(0).barrier();
  auto from_one = simulation.world(0).recv_message(1);
  auto from_any = simulation.world(0).recv_message(any_source);
  auto sooner = simulation.world(0).recv_message(any_source, {},
                                                 {.timeout = 1h, .deadline = TimePoint(5min)});
  simulation.run_for(5min - 1s);
  CHECK(!completed(sooner));
  simulation.run_for(5min);
  CHECK_FAILS(require_completed(sooner), timeout, "300 s");
  CHECK(!completed(barrier) && !completed(from_one));
  simulation.run_for(2s);
  CHECK_FAILS(require_completed(barrier), timeout, "barrier #1 timed out after 600 s at rank 0",
              "for rank 1");
  CHECK_FAILS(require_completed(from_one), timeout, "600 s", "from rank 1");
  simulation.run_for(1000h);
  CHECK(!completed(from_any));
  CHECK(simulation.elapsed() > 1000h);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
