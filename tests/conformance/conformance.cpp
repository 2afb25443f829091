#include "tests/conformance/conformance.hpp"

#include <cstdlib>

namespace test {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::optional(std::stoi(text)) : std::nullopt;
}

std::optional<int> processes() {
  const auto size = number_in("WORLD_SIZE");
  return size ? size : number_in("OMPI_COMM_WORLD_SIZE");
}

int rank_count() { return processes().value_or(number_in("ANTIPHON_TEST_RANKS").value_or(3)); }

}  // namespace

bool Requirements::operator()(boost::unit_test::test_unit_id /*test*/) const {
  return rank_count() >= ranks;
}

void run_ranks(const Requirements& requirements, void (*body)(const Rank&)) {
  const RuntimeOptions options{
      .timeout = 120s, .shutdown_timeout = 120s, .backlog_bytes = requirements.backlog_bytes};
  if (processes()) {
    Runtime runtime = Runtime::launch(options);
    body({runtime});
  } else {
    run_local(
        rank_count(), [&](const Group& /*world*/, Runtime& runtime) { body({runtime}); }, options);
  }
}

}  // namespace test
