#pragma once

#include "tests/gpu/emulator/violation.hpp"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>

namespace test::fake_nccl {

/// The order in which one GPU's kernels start, on all communicators. A real GPU may have room for
/// only one of NCCL's kernels at a time, so they run strictly in that order, and a cycle among
/// ranks hangs.
class LaunchLog {
 public:
  [[nodiscard]] std::uint64_t begin() {
    const std::scoped_lock lock(mutex_);
    return *unfinished_.insert(++launches_).first;
  }

  /// Records that launch `own` here is launch `theirs` on the GPU `peer`, and checks that both GPUs
  /// agree on the order.
  void compare(std::uint64_t own, std::uint64_t peer, std::uint64_t theirs) {
    const std::scoped_lock lock(mutex_);
    auto& pairs = shared_[peer];
    const auto entry = pairs.emplace(own, theirs).first;
    emulator::require((entry == pairs.begin() || std::prev(entry)->second < theirs) &&
                          (std::next(entry) == pairs.end() || std::next(entry)->second > theirs),
                      "two ranks have started kernels in different orders");
  }

  void await_turn(std::uint64_t launch, const std::atomic<bool>& is_aborted) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_aborted || *unfinished_.begin() == launch; });
  }

  /// An abort calls this with 0, to wake the launches that are waiting for their turn.
  void end(std::uint64_t launch) {
    const std::scoped_lock lock(mutex_);
    unfinished_.erase(launch);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t launches_ = 0;
  std::set<std::uint64_t> unfinished_;
  std::map<std::uint64_t, std::map<std::uint64_t, std::uint64_t>> shared_;
};

}  // namespace test::fake_nccl
