#include "tests/support/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <numeric>

namespace test {

void report(bool passed, Location place, std::string_view description) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  BOOST_CHECK_MESSAGE(passed, place.file << ':' << place.line << ": " << description);
}

std::vector<int> check_failure(const std::optional<antiphon::Error>& error,
                               antiphon::ErrorCode code, std::initializer_list<std::string> words,
                               Location place) {
  if (!error) {
    report(false, place, fmt::format("succeeded, instead of failing with {}", to_string(code)));
    return {};
  }
  const std::string text = error->what();
  const auto outcome = fmt::format("failed with {} \"{}\"", to_string(error->code()), text);
  report(error->code() == code, place, fmt::format("{}, not with {}", outcome, to_string(code)));
  for (const std::string& word : words) {
    report(text.find(word) != std::string::npos, place,
           fmt::format("{}, which lacks \"{}\"", outcome, word));
  }
  return error->ranks();
}

bool names_rank(const antiphon::Error& error, int rank) {
  return std::ranges::count(error.ranks(), rank) > 0 &&
         error.reason().find(fmt::format("rank {}", rank)) != std::string::npos;
}

std::vector<int> numbers(std::size_t count, int seed) {
  std::vector<int> result(count);
  std::iota(result.begin(), result.end(), seed * 1009);
  return result;
}

}  // namespace test
