#include "tests/simulation/recovering_rank.hpp"

#include <fmt/format.h>

#include <array>
#include <set>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr Duration heartbeat_timeout = 2s;
constexpr Duration operation_timeout = 12s;

/// Runs a `RecoveringRank` on each rank, and injects kills, freezes and a partition at random
/// points.
class Chaos {
 public:
  explicit Chaos(std::uint64_t seed)
      : size_(2 + static_cast<int>(seed % 6)), simulation_(seed, size_, cluster_for(seed, size_)) {
    for (int rank = 0; rank < size_; ++rank) {
      ranks_.emplace_back(simulation_, history_, rank);
    }
  }

  void run() {
    for (int faults = 1 + simulation_.below(3); faults > 0; --faults) {
      for (int turns = simulation_.below(1 << simulation_.below(9)); turns > 0; --turns) {
        run_one_turn();
      }
      inject_fault();
    }
    run_until_idle(2 * heartbeat_timeout);
    // By now every loss is known. One more shrink must leave a group that works.
    ++last_generation_;
    run_until_idle({});
    check_recovery();

    for (const int rank : frozen_) {
      simulation_.thaw(rank);
    }
    run_until_idle({});
    check_errors();
    for (int rank = 0; const RecoveringRank& recovering : ranks_) {
      recovering.check_completed_tasks();
      if (network().dead.contains(rank)) {
        const Counters counters = simulation_.counters(rank);
        CHECK_EQ(counters.operations_succeeded + counters.operations_failed,
                 counters.operations_started);
      }
      ++rank;
    }
  }

 private:
  static Cluster cluster_for(std::uint64_t seed, int size) {
    Cluster cluster = Cluster::from_seed(seed, size);
    cluster.settings.heartbeat_timeout = heartbeat_timeout;
    cluster.settings.timeout = operation_timeout;
    return cluster;
  }

  [[nodiscard]] Network& network() const noexcept { return simulation_.network(); }

  void inject_fault() {
    const int rank = simulation_.below(size_);
    const Duration length =
        std::array<Duration, 4>{heartbeat_timeout / 4,
                                heartbeat_timeout * (90 + simulation_.below(40)) / 100,
                                2 * heartbeat_timeout, Duration::max()}
            .at(simulation_.below(4U));
    const auto schedule_recovery = [&](std::function<void()> action) {
      if (length != Duration::max()) {
        recoveries_.emplace(network().time + length, std::move(action));
      }
    };
    const int kind = simulation_.below(3);
    const auto log_fault = [&](const char* fault) {
      BOOST_TEST_MESSAGE(fmt::format("{} rank {} of {}, at {} ms, for {} ms", fault, rank, size_,
                                     network().time.time_since_epoch() / 1ms, length / 1ms));
    };
    if (kind == 0 && simulation_.is_running(rank)) {
      simulation_.freeze(rank);
      log_fault("froze");
      frozen_.insert(rank);
      schedule_recovery([this, rank] { simulation_.thaw(rank); });
      outage_ += std::min(length, operation_timeout);
    } else if (kind == 1 && !was_partitioned_ && cut_off_host_of(rank)) {
      schedule_recovery([this] { network().cut_off.clear(); });
      log_fault("cut off the side of");
      partition_lasts_ = length == Duration::max();
      outage_ += std::min(length, operation_timeout);
    } else {
      simulation_.kill(rank);
      log_fault("killed");
    }
  }

  bool cut_off_host_of(int rank) {
    std::set<int> side;
    for (int other = 0; const int host : network().hosts) {
      if (host % 2 == network().hosts[static_cast<std::size_t>(rank)] % 2) {
        side.insert(other);
      }
      ++other;
    }
    was_partitioned_ = std::ssize(side) < size_;
    network().cut_off = was_partitioned_ ? side : std::set<int>();
    return was_partitioned_;
  }

  /// Returns whether any rank is waiting for an operation.
  bool run_one_turn(TimePoint limit = TimePoint::max()) {
    while (!recoveries_.empty() && recoveries_.begin()->first <= network().time) {
      recoveries_.extract(recoveries_.begin()).mapped()();
    }
    bool moved = false;
    bool is_waiting = false;
    for (int rank = 0; RecoveringRank & recovering : ranks_) {
      if (simulation_.is_running(rank++)) {
        moved = recovering.advance(last_generation_) || moved;
        is_waiting = is_waiting || recovering.is_waiting();
      }
    }
    limit = recoveries_.empty() ? limit : std::min(limit, recoveries_.begin()->first);
    simulation_.run_a_little(moved ? network().time
                                   : std::min(limit, network().time + heartbeat_timeout));
    return moved || is_waiting;
  }

  /// Runs for at least `length`, and until no rank is waiting.
  void run_until_idle(Duration length) {
    const TimePoint start = network().time;
    while (run_one_turn() || network().time < start + length || !recoveries_.empty()) {
      BOOST_REQUIRE_MESSAGE(network().time < start + (10 * operation_timeout),
                            "an operation hangs");
    }
  }

  /// Whether a living rank may have been declared lost.
  [[nodiscard]] bool had_long_outage() const noexcept { return outage_ > heartbeat_timeout / 2; }

  /// Whether a healthy rank may report `rank` as lost. A partition that heals just as it is
  /// detected can cost any rank its membership.
  [[nodiscard]] bool may_be_blamed(int rank) const {
    const std::set<int>& side = network().cut_off;
    const bool is_outnumbered =
        2 * std::ssize(side) == size_ || side.contains(rank) == (2 * std::ssize(side) < size_);
    const bool is_cut_off = was_partitioned_ && (!partition_lasts_ || is_outnumbered);
    return network().dead.contains(rank) ||
           (had_long_outage() && (is_cut_off || frozen_.contains(rank)));
  }

  void check_recovery() {
    std::vector<int> healthy;
    for (int rank = 0; rank < size_; ++rank) {
      if (!may_be_blamed(rank)) {
        healthy.push_back(rank);
      }
    }
    // If any rank was silent, only a majority of all ranks is sure to have a quorum.
    if (had_long_outage() && 2 * std::ssize(healthy) <= size_) {
      return;
    }
    for (const int rank : healthy) {
      const RecoveringRank& recovering = ranks_[static_cast<std::size_t>(rank)];
      report(!recovering.has_given_up() && recovering.last_work_succeeded() &&
                 std::ranges::includes(recovering.members(), healthy),
             {__FILE__, __LINE__}, fmt::format("rank {} did not recover", rank));
    }
  }

  [[nodiscard]] bool is_justified(int rank, const Error& error,
                                  const std::vector<int>& named) const {
    const bool is_partitioned_off = may_be_blamed(rank) && was_partitioned_;
    const auto is_at_fault = [&](int other) { return may_be_blamed(other) || is_partitioned_off; };
    switch (error.code()) {
      case ErrorCode::peer_lost:
      case ErrorCode::peer_left: return !named.empty() && std::ranges::all_of(named, is_at_fault);
      case ErrorCode::aborted: return named.size() == 1 && history_.errors.contains(named.front());
      case ErrorCode::excluded: return may_be_blamed(rank) || frozen_.size() > 1;
      case ErrorCode::no_quorum: return had_long_outage();
      // A timeout is right only when waiting for a rank that has found no quorum, or after this
      // rank was frozen.
      case ErrorCode::timeout:
        return std::ranges::any_of(ranks_, &RecoveringRank::has_given_up) || frozen_.contains(rank);
      default: return false;
    }
  }

  void check_errors() const {
    for (const auto& [rank, entry] : history_.errors) {
      report(is_justified(rank, entry.first, entry.second), {__FILE__, __LINE__},
             fmt::format("rank {} was wrongly told: {}", rank, entry.first.what()));
    }
    for (const auto& [rank, loss] : history_.losses) {
      report(loss.exited ? network().dead.contains(loss.rank)
                         : may_be_blamed(loss.rank) || may_be_blamed(rank),
             {__FILE__, __LINE__}, fmt::format("rank {} was wrongly told: {}", rank, loss.reason));
    }
  }

  int size_;
  Simulation simulation_;
  History history_;
  std::deque<RecoveringRank> ranks_;
  std::size_t last_generation_ = 2;

  std::set<int> frozen_;  ///< Every rank that was ever frozen.
  bool was_partitioned_ = false;
  bool partition_lasts_ = false;
  Duration outage_{};  ///< The total length of freezes and partitions.
  std::multimap<TimePoint, std::function<void()>> recoveries_;
};

BOOST_AUTO_TEST_SUITE(simulated_chaos)

BOOST_AUTO_TEST_CASE(every_future_completes_once_and_correctly_and_survivors_agree_on_their_group) {
  for_each_seed(300, [](std::uint64_t seed) { Chaos(seed).run(); });
}

BOOST_AUTO_TEST_CASE(an_excluded_rank_does_not_blame_the_rank_that_evicted_it) {
  Chaos(389).run();
  Chaos(626).run();
}

BOOST_AUTO_TEST_CASE(an_excluded_rank_that_resumes_causes_no_wrong_error) {
  for (const std::uint64_t seed : {13'799U, 43'157U, 47'037U, 47'975U, 50'642U, 71'684U}) {
    Chaos(seed).run();
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
