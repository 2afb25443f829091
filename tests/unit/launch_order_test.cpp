#include "actors/rank/nccl/launch_order.hpp"
#include "tests/support/check.hpp"

#include <algorithm>
#include <map>
#include <random>

namespace test {
namespace {

using Order = antiphon::LaunchOrder<int>;

/// Some ranks, whose proposals, decisions and launches happen in any order that is possible.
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
          ++members_[launch];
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
          order.propose(launch, antiphon::make_peer_name(static_cast<std::uint64_t>(rank)));
      return false;
    }
    if (std::ssize(proposals[launch]) < members_[launch]) {
      return false;
    }
    CHECK(order.decide(proposals[launch][rank], stamp_of(launch)));
    while (const int next = order.next()) {
      order.remove(launched[rank].emplace_back(stamp_of(next)));
    }
    return true;
  }

  Order::Sequence stamp_of(int launch) {
    using Proposal = std::pair<const int, Order::Sequence>;
    return std::ranges::max_element(proposals[launch], {}, &Proposal::second)->second;
  }

  std::map<int, Order> orders_;
  std::map<int, int> members_;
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

BOOST_AUTO_TEST_CASE(a_proposal_holds_up_later_launches_until_it_is_withdrawn) {
  Order order;
  const auto first = order.propose(1, {});
  const auto second = order.propose(2, {});
  CHECK(!order.decide(second, first) && !order.decide(first, second));
  CHECK(order.decide(second, second) && order.next() == 0);
  order.remove(first);
  CHECK_EQ(order.next(), 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
