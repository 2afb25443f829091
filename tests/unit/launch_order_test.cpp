#include "actors/rank/nccl/launch_order.hpp"
#include "tests/support/check.hpp"

#include <algorithm>
#include <map>
#include <random>

namespace test {
namespace {

using Order = antiphon::LaunchOrder;

/// Some ranks, whose proposals, promises, decisions and launches happen in any possible order.
class Job {
 public:
  static constexpr int ranks = 4;
  static constexpr int launches = 12;

  explicit Job(std::mt19937& random) {
    for (int rank = 0; rank < ranks; ++rank) {
      orders_.emplace(rank, Order());
    }
    for (int launch = 1; launch <= launches; ++launch) {
      for (int rank = 0; rank < ranks; ++rank) {
        if (random() % 3 != 0) {
          members_[launch].push_back(rank);
          steps_.emplace_back(launch, rank);
        }
      }
    }
    while (!steps_.empty()) {
      std::swap(steps_[random() % steps_.size()], steps_.back());
      if (take_step(steps_.back().first, steps_.back().second)) {
        steps_.pop_back();
      }
    }
  }

  std::map<int, std::map<int, Order::Sequence>> proposals;  ///< By launch and rank.
  std::map<int, std::vector<Order::Sequence>> launched;     ///< By rank.

 private:
  /// Returns whether that rank has done its part in that launch.
  bool take_step(int launch, int rank) {
    Order& order = orders_.at(rank);
    if (!proposals[launch].contains(rank)) {
      proposals[launch][rank] =
          order.propose(antiphon::make_peer_name(static_cast<std::uint64_t>(rank)));
      launch_of_[proposals[launch][rank]] = launch;
      return false;
    }
    const bool is_decided = std::ssize(proposals[launch]) == std::ssize(members_[launch]);
    if (is_decided) {
      order.decide(proposals[launch][rank], stamp_of(launch));
    } else {
      const int late = *std::ranges::find_if(
          members_[launch], [&](int member) { return !proposals[launch].contains(member); });
      orders_.at(late).promise_above(order.last_decided());
      order.move_after(proposals[launch][rank], order.last_decided());
    }
    while (const auto next = order.next()) {
      launched[rank].push_back(stamp_of(launch_of_.at(*next)));
      order.remove(*next);
    }
    return is_decided;
  }

  Order::Sequence stamp_of(int launch) {
    using Proposal = std::pair<const int, Order::Sequence>;
    return std::ranges::max_element(proposals[launch], {}, &Proposal::second)->second;
  }

  std::map<int, Order> orders_;
  std::map<int, std::vector<int>> members_;
  std::map<Order::Sequence, int> launch_of_;  ///< By proposal.
  std::vector<std::pair<int, int>> steps_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(launch_order)

BOOST_AUTO_TEST_CASE(every_rank_launches_all_of_its_own_by_rising_stamps) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Job job(random);
    for (int rank = 0; rank < Job::ranks; ++rank) {
      const auto& sequences = job.launched[rank];
      CHECK(std::ranges::adjacent_find(sequences, std::greater_equal()) == sequences.end());
      CHECK_EQ(std::ssize(sequences), std::ranges::count_if(job.proposals, [=](const auto& launch) {
                 return launch.second.contains(rank);
               }));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_proposal_holds_up_later_launches_until_it_is_withdrawn_or_moved) {
  Order order;
  const auto first = order.propose({});
  const auto second = order.propose({});
  const auto third = order.propose({});
  order.decide(third, third);
  CHECK(!order.next() && order.blocker() == first);
  order.remove(first);
  CHECK(!order.next() && order.blocker() == second);
  order.move_after(second, order.last_decided());
  CHECK(order.next() == third && !order.blocker());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
