#include "tests/gpu/emulator/violation.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <mutex>

namespace test::emulator {
namespace {

std::mutex list_mutex;
std::vector<std::string>* expected_violations = nullptr;

void list_into(std::vector<std::string>* list) {
  const std::scoped_lock lock(list_mutex);
  expected_violations = list;
}

}  // namespace

void require(bool is_kept, const char* violation) {
  if (is_kept) {
    return;
  }
  const std::scoped_lock lock(list_mutex);
  if (expected_violations == nullptr) {
    fmt::print(stderr, "the emulator has seen a broken rule: {}\n", violation);
    std::_Exit(EXIT_FAILURE);  // Boost.Test would catch an abort, on whichever thread.
  }
  throw Violation(expected_violations->emplace_back(violation));
}

std::vector<std::string> violations_in(const std::function<void()>& body) {
  std::vector<std::string> violations;
  list_into(&violations);
  try {
    body();
  } catch (const Violation&) {  // NOLINT(bugprone-empty-catch): it has been listed
  }
  list_into(nullptr);
  return violations;
}

}  // namespace test::emulator
