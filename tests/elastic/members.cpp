#include "tests/elastic/members.hpp"

#include <thread>
#include <utility>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

RuntimeOptions elastic_options() {
  return {.timeout = 2min,
          .network_interface = "lo",
          .secret = "a secret for tests",
          .log_level = LogLevel::off};
}

TestJob::TestJob(int size, RuntimeOptions options) : options_(std::move(options)) {
  members_.push_back(std::make_unique<Member>(options_));
  while (this->size() < size) {
    admit(this->size() - 1);
  }
}

Member& TestJob::admit(int rank) {
  auto newcomer = std::make_unique<Member>(options_);
  Future<Group> joined = newcomer->runtime.join_job({(*this)[rank].listener.address()});
  regroup({.min_size = size() + 1});
  newcomer->group = joined.get();
  return *members_.emplace_back(std::move(newcomer));
}

void TestJob::remove(int rank) {
  (*this)[rank].runtime.shutdown_as_failed(0s);
  members_.erase(members_.begin() + rank);
}

RegroupResult TestJob::regroup(const RegroupOptions& limits) {
  const auto results = run([&](const Member& member) { return member.group.regroup(limits); });
  for (int rank = 0; const RegroupResult& result : results) {
    CHECK(result.left == results.back().left && result.former_ranks == results.back().former_ranks);
    (*this)[rank++].group = result.group;
  }
  return results.back();
}

void TestJob::await_change() {
  while (
      !run([](const Member& member) { return member.group.agree(true); }).front().should_regroup) {
    std::this_thread::yield();
  }
}

}  // namespace test
