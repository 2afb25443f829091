#pragma once

#include "tests/support/check.hpp"

#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

namespace test {

/// A secret, and no socket beyond loopback.
antiphon::RuntimeOptions elastic_options();

/// A process of an elastic job, as a runtime of this process.
struct Member {
  explicit Member(const antiphon::RuntimeOptions& options)
      : runtime(antiphon::Runtime::standalone(options)) {}

  antiphon::Runtime runtime;
  antiphon::Listener listener = runtime.listen("127.0.0.1:0");
  antiphon::Group group = runtime.world();
};

/// The members of one group, by rank, all driven by the test's thread.
class TestJob {
 public:
  /// A founder, and newcomers for the rest.
  explicit TestJob(int size, antiphon::RuntimeOptions options = elastic_options());

  [[nodiscard]] int size() const noexcept { return static_cast<int>(members_.size()); }
  [[nodiscard]] Member& operator[](int rank) {
    return *members_.at(static_cast<std::size_t>(rank));
  }

  /// Admits a new process through the listener of `rank`.
  Member& admit(int rank = 0);
  /// Ends `rank` as a failed process. The others have yet to regroup.
  void remove(int rank);
  /// Regroups, and returns the last member's result.
  antiphon::RegroupResult regroup(const antiphon::RegroupOptions& limits = {});

  /// Starts `call(member)` on every member, and returns the futures.
  template <class Call>
  auto start(Call call) {
    std::vector<decltype(call(*members_.front()))> futures;
    futures.reserve(members_.size());
    for (const auto& member : members_) {
      futures.push_back(call(*member));
    }
    return futures;
  }
  /// The same, but waits for all, and returns their values.
  template <class Call>
  auto run(Call call) {
    return antiphon::when_all(start(call)).get();
  }
  /// Calls `agree` until it reports a waiting newcomer, or a loss.
  void await_change();

 private:
  antiphon::RuntimeOptions options_;
  std::deque<std::unique_ptr<Member>> members_;
};

}  // namespace test
