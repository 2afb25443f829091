#pragma once

#include "runtime/clock.hpp"
#include "runtime/settings.hpp"
#include "tests/support/check.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace test {

class Network;

/// The real actors of several ranks, on the calling thread, in virtual time. The seed decides
/// which rank runs next, how long each frame takes and how many a link holds.
///
/// Tests use no continuations or owned buffers, which would bring in completion threads.
class Simulation {
 public:
  /// Limits so small that a few hundred bytes take every path.
  static antiphon::Settings tiny_settings();

  Simulation(std::uint64_t seed, int size, const antiphon::Settings& settings = tiny_settings());
  ~Simulation();

  [[nodiscard]] int size() const noexcept { return static_cast<int>(engines_.size()); }
  [[nodiscard]] antiphon::Group world(int rank) const;
  /// Zeroed memory of `rank`, which lasts as long as the simulation. Peers can read it if `shared`.
  std::span<std::byte> memory(int rank, std::size_t bytes, bool shared);

  [[nodiscard]] antiphon::Duration elapsed() const noexcept;
  [[nodiscard]] std::mt19937_64& random() noexcept { return random_; }
  /// A number from 0 to before `limit`.
  template <std::integral T>
  T below(T limit) {
    return static_cast<T>(random_() % static_cast<std::uint64_t>(limit));
  }

  /// Gives ranks, chosen at random, so many turns.
  void run_steps(int steps);
  /// Runs until no rank can do anything but wait for a deadline.
  void run_until_quiet();
  /// The same, `duration` later.
  void run_for(antiphon::Duration duration);

  /// `rank` stops dead, and its peers' links to it break.
  void kill(int rank);
  /// Returns what tells whether the rank's links have closed.
  std::function<bool()> begin_shutdown(int rank);

  /// The bytes of all frames' bodies so far.
  [[nodiscard]] std::size_t bytes_sent() const noexcept;
  /// A hash of when, and between whom, each frame so far was sent.
  [[nodiscard]] std::uint64_t trace() const noexcept;

 private:
  bool step(int rank);

  std::mt19937_64 random_;
  std::shared_ptr<Network> network_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<std::shared_ptr<antiphon::detail::Engine>> engines_;
};

/// Calls `body(seed)` for `count` seeds, or ANTIPHON_TEST_SEEDS of them, or ANTIPHON_TEST_SEED
/// alone. A failure shows its seed.
void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t)>& body);

/// Whether `future` has completed. Unlike `ready`, it gives no rank a turn.
template <class T>
bool completed(const antiphon::Future<T>& future) {
  return antiphon::detail::Access::state(future)->ready();
}

/// `future`, which must have completed: waiting for it would never end.
template <class T>
antiphon::Future<T>& settled(antiphon::Future<T>& future) {
  BOOST_REQUIRE_MESSAGE(completed(future), "an operation hangs");
  return future;
}

}  // namespace test
