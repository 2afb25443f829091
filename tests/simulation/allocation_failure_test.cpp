#include "tests/simulation/property.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <deque>
#include <new>

// This program replaces the allocator, and so has an executable of its own.

namespace {

/// The number of allocations up to and including the one that fails. With 0, none fails.
thread_local std::size_t failing_allocation = 0;

}  // namespace

// NOLINTBEGIN(*-no-malloc, readability-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  const bool fails = failing_allocation == 1;
  failing_allocation -= failing_allocation > 0 ? 1 : 0;
  if (void* memory = fails ? nullptr : std::malloc(bytes)) {
    return memory;
  }
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc, readability-inconsistent-declaration-parameter-name)

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// The errors of all ranks, after one allocation has failed on one rank.
class Outcomes {
 public:
  /// Returns whether the operation succeeded.
  template <class T>
  bool add(int rank, const Result<T>& result) {
    if (result) {
      return true;
    }
    const Error& error = result.error();
    report(error.code() == ErrorCode::resource_exhausted || error.code() == ErrorCode::peer_left ||
               error.code() == ErrorCode::peer_lost || error.code() == ErrorCode::cancelled,
           {__FILE__, __LINE__}, error.what());
    errors_.emplace_back(rank, error);
    return false;
  }

  [[nodiscard]] std::size_t failure_count() const { return errors_.size(); }

  /// The rank that ran out must report `resource_exhausted`, and the other ranks must name it.
  void check_that_one_rank_is_the_cause(int size) const {
    bool is_explained = false;
    for (int rank = 0; rank < size; ++rank) {
      is_explained = is_explained || could_be_caused_by(rank);
    }
    std::string description = "these errors do not point to one rank:";
    for (const auto& [rank, error] : errors_) {
      description +=
          fmt::format("\n  at rank {}: {} \"{}\", with the ranks [{}]", rank,
                      to_string(error.code()), error.what(), fmt::join(error.ranks(), ", "));
    }
    report(is_explained, {__FILE__, __LINE__}, description);
  }

 private:
  [[nodiscard]] bool could_be_caused_by(int cause) const {
    return std::ranges::all_of(errors_, [cause](const auto& entry) {
      const auto& [rank, error] = entry;
      return rank == cause ? error.code() == ErrorCode::resource_exhausted
                           : names_rank(error, cause);
    });
  }

  std::vector<std::pair<int, Error>> errors_;
};

BOOST_AUTO_TEST_SUITE(simulated_allocation_failure)

BOOST_AUTO_TEST_CASE(every_future_succeeds_or_names_the_rank_whose_allocation_failed) {
  std::size_t failures = 0;
  for_each_seed(1000, [&](std::uint64_t seed) {
    const int size = 2 + static_cast<int>(seed % 3);
    Simulation simulation(seed, size, Cluster::from_seed(seed, size));
    RandomCollective collective = draw_collective(simulation, size);
    const std::vector<int> data = numbers(seed % 2 == 0 ? 2 : 200, 1);
    std::deque<Future<void>> sends;
    std::deque<Future<Message>> receives;
    std::deque<Future<Group>> shrinks;
    for (int rank = 0; rank < size; ++rank) {
      const Group world = simulation.world(rank);
      issue(simulation, collective, world, rank);
      sends.push_back(world.send(data, (rank + 1) % size));
      receives.push_back(world.recv_message((rank + size - 1) % size));
      shrinks.push_back(world.shrink());
    }

    failing_allocation = 1 + simulation.below(std::size_t{4} << simulation.below(8U));
    simulation.run_for(11min);
    failing_allocation = 0;

    Outcomes outcomes;
    for (int rank = 0; rank < size; ++rank) {
      const auto index = static_cast<std::size_t>(rank);
      CHECK(!outcomes.add(rank, require_completed(collective.part(rank).future).result()) ||
            collective.is_right(rank));
      const auto message = require_completed(receives[index]).result();
      CHECK(!outcomes.add(rank, message) || std::ranges::equal(message.value().part<int>(), data));
      outcomes.add(rank, require_completed(sends[index]).result());
      outcomes.add(rank, require_completed(shrinks[index]).result());
    }
    outcomes.check_that_one_rank_is_the_cause(size);
    failures += outcomes.failure_count();
  });
  CHECK(failures > 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
