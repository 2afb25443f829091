#pragma once

#include <antiphon/group.hpp>

#include "runtime/system/settings.hpp"
#include "tests/simulation/network.hpp"

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <set>
#include <vector>

namespace test {

/// Settings with limits so small that a few hundred bytes exercise every path.
antiphon::Settings tiny_settings();

struct Cluster {
  antiphon::Settings settings = tiny_settings();
  /// The host of each rank. If it is empty, links behave like shared memory, and otherwise like
  /// TCP.
  std::vector<int> hosts{};  // NOLINT(readability-redundant-member-init)

  /// A cluster whose kind of links, hosts and inline size are chosen by `seed`.
  static Cluster from_seed(std::uint64_t seed, int size);
};

/// The real actors of several ranks, on the calling thread, in virtual time. The seed decides
/// which rank runs next, how long each frame takes and how many a link holds.
///
/// Tests use no owned buffers, and no continuations without an executor of their own, since those
/// would start completion threads. Custom reductions run between the ranks' turns.
class Simulation {
 public:
  Simulation(std::uint64_t seed, int size, const Cluster& cluster = {});
  ~Simulation();

  [[nodiscard]] int size() const noexcept { return static_cast<int>(runtimes_.size()); }
  [[nodiscard]] antiphon::Group world(int rank) const;
  [[nodiscard]] antiphon::detail::RuntimeState& runtime(int rank) const {
    return *runtimes_.at(static_cast<std::size_t>(rank));
  }
  /// Starts a process whose world is only itself, and returns its number. This class calls all
  /// processes' numbers ranks. `host` counts only if the cluster has hosts.
  int add_standalone(int host);
  /// Ports for `rank`, under `name`.
  [[nodiscard]] std::shared_ptr<antiphon::Ports> open_ports(int rank,
                                                            antiphon::PeerName name) const;
  [[nodiscard]] antiphon::Counters counters(int rank) const;
  /// Zeroed memory of `rank`, which lasts as long as the simulation. Peers can read it if `shared`.
  std::span<std::byte> memory(int rank, std::size_t bytes, bool shared);

  [[nodiscard]] antiphon::Duration elapsed() const noexcept;
  [[nodiscard]] std::mt19937_64& random() noexcept { return random_; }
  /// A random number that is at least 0 and less than `limit`.
  template <std::integral T>
  T below(T limit) {
    return static_cast<T>(random_() % static_cast<std::uint64_t>(limit));
  }

  /// Runs `steps` iterations of the loops of randomly chosen ranks.
  void run_steps(int steps);
  /// Runs until no rank can do anything but wait for a deadline.
  void run_until_quiet();
  /// Runs until quiet on a network in lockstep: in each round, every rank handles all frames of the
  /// round before. Returns the number of rounds.
  std::size_t run_in_rounds();
  /// Runs for `duration` of virtual time, and then until quiet.
  void run_for(antiphon::Duration duration);

  /// Gives the ranks a few turns. If no rank then has work, advances the clock to the next timer,
  /// but not beyond `limit`.
  void run_a_little(antiphon::TimePoint limit);

  /// `rank` gets no turn until it is thawed. It must make no call meanwhile.
  void freeze(int rank) { frozen_.insert(rank); }
  void thaw(int rank) { frozen_.erase(rank); }
  [[nodiscard]] bool is_running(int rank) const {
    return !frozen_.contains(rank) && !network_->dead.contains(rank);
  }
  /// Ends `rank` without a shutdown. Its peers' links to it break.
  void kill(int rank);
  /// Starts the shutdown of `rank`. The returned function tells whether its links have closed.
  std::function<bool()> begin_shutdown(int rank);

  [[nodiscard]] Network& network() const noexcept { return *network_; }

 private:
  /// Starts the next process, as the rank that `world` says.
  void add_runtime(std::shared_ptr<const antiphon::detail::Members> world);
  bool step(int rank);
  bool run_user_task();
  /// Gives the ranks turns until one makes progress. Returns false if no rank can.
  bool make_progress();
  [[nodiscard]] antiphon::TimePoint next_alarm() const;

  antiphon::Settings settings_;
  std::mt19937_64 random_;
  std::shared_ptr<Network> network_;
  std::set<int> frozen_;
  std::vector<std::shared_ptr<void>> memory_;
  std::deque<std::pair<int, std::function<void()>>> user_tasks_;  ///< With their ranks.
  std::vector<std::shared_ptr<antiphon::detail::RuntimeState>> runtimes_;
};

}  // namespace test
