#include "tests/simulation/property.hpp"

namespace test {

void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t)>& body) {
  const auto chosen = antiphon::environment("ANTIPHON_TEST_SEED");
  const std::uint64_t first = chosen ? std::stoull(*chosen) : 0;
  const auto more = antiphon::environment("ANTIPHON_TEST_SEEDS");
  count = more ? std::stoull(*more) : chosen ? 1 : count;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    BOOST_TEST_CONTEXT("ANTIPHON_TEST_SEED=" << seed) { body(seed); }
  }
}

}  // namespace test
