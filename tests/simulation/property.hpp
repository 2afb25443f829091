#pragma once

#include "tests/simulation/simulation.hpp"
#include "tests/support/check.hpp"
#include "tests/support/random_collective.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <vector>

namespace test {

/// Calls `body(seed)` for `count` seeds from 0 on. ANTIPHON_TEST_SEED replaces the first seed, and
/// makes the count 1 unless ANTIPHON_TEST_SEEDS gives the count. A failure prints its seed.
void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t)>& body);

/// A random collective for a group of `size`, whose data is either small or large under
/// `tiny_settings`.
inline RandomCollective draw_collective(Simulation& simulation, int size) {
  const auto kind = static_cast<Kind>(simulation.below(kind_count));
  const std::size_t large =
      kind < Kind::reduce_scatter ? 300 : 3 + (400 / static_cast<std::size_t>(size));
  return {simulation.random(), kind, size, simulation.below(2) == 0 ? 3 : large};
}

/// Starts `collective` on `group`, a handle that belongs to rank `peer` of the world.
inline void issue(Simulation& simulation, RandomCollective& collective,
                  const antiphon::Group& group, int peer) {
  collective.issue(group, [&](std::size_t bytes, bool shared) {
    return simulation.memory(peer, bytes, shared);
  });
}

/// Whether `future` has completed. Unlike `ready`, it gives no rank a turn.
template <class T>
bool completed(const antiphon::Future<T>& future) {
  return antiphon::detail::Access::state(future)->ready();
}

/// Returns `future`, and ends the test if it is pending, since waiting for it would hang.
template <class T>
antiphon::Future<T>& require_completed(antiphon::Future<T>& future) {
  BOOST_REQUIRE_MESSAGE(completed(future), "an operation hangs");
  return future;
}

/// Calls `make(group)` on each of `parents`, and returns the new groups in the same order.
template <class Make>
std::vector<antiphon::Group> make_groups(Simulation& simulation,
                                         const std::vector<antiphon::Group>& parents, Make make) {
  std::vector<antiphon::Future<antiphon::Group>> futures(parents.size());
  std::ranges::transform(parents, futures.begin(), make);
  simulation.run_until_quiet();
  std::vector<antiphon::Group> groups;
  std::ranges::transform(futures, std::back_inserter(groups),
                         [](auto& future) { return require_completed(future).get(); });
  return groups;
}

}  // namespace test
