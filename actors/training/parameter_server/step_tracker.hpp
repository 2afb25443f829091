#pragma once

#include <antiphon/parameter_server/server.hpp>
#include <antiphon/timeout.hpp>

#include "actors/training/parameter_server/protocol.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>

namespace antiphon::ps::internal {

/// The workers that the steps of one table wait for, and how far each has come.
class StepTracker {
 public:
  static constexpr std::uint64_t no_step = std::numeric_limits<std::uint64_t>::max();

  /// `end_step` is the step after the last that the table contains.
  StepTracker(const ServerOptions& options, std::uint64_t end_step)
      : options_(&options), first_step_(end_step) {}

  /// For each worker, its first step that has been neither applied nor given up.
  [[nodiscard]] const std::map<WorkerId, std::uint64_t>& next_steps() const noexcept {
    return next_steps_;
  }
  /// Whether the first step still waits for workers to connect.
  [[nodiscard]] bool is_gathering() const noexcept { return is_gathering_; }
  /// How many workers have connected, while `is_gathering`.
  [[nodiscard]] std::size_t gathered() const noexcept { return gathered_.size(); }
  /// The lowest of `next_steps`, or `no_step`.
  [[nodiscard]] std::uint64_t lowest_step() const noexcept {
    std::uint64_t lowest = no_step;
    for (const auto& [worker, step] : next_steps_) {
      lowest = std::min(lowest, step);
    }
    return lowest;
  }

  /// Adds a new worker, and returns the step at which that worker starts.
  std::uint64_t join(WorkerId worker, std::uint64_t end_step) {
    const std::uint64_t step =
        is_gathering_ ? first_step_ : (next_steps_.empty() ? end_step : lowest_step());
    return add(worker, step);
  }
  /// The next step of `worker`, which is added if need be. The caller keeps it up to date.
  std::uint64_t& next_step(WorkerId worker) {
    is_takeover_ = is_takeover_ || (is_gathering_ && !gathered_.contains(worker));
    return add(worker, 0);
  }
  void remove(WorkerId worker) { next_steps_.erase(worker); }
  void stop_gathering() noexcept {
    is_gathering_ = false;
    gathered_.clear();
  }

  /// Call this regularly. Returns true when calls have waited too long for the same step.
  bool has_timed_out(TimePoint now, bool has_waiting_calls) {
    const std::uint64_t step = is_gathering_ ? no_step : lowest_step();
    if (!has_waiting_calls || step != stalled_step_ || !stalled_since_) {
      stalled_step_ = step;
      stalled_since_ = has_waiting_calls ? std::optional(now) : std::nullopt;
      return false;
    }
    return is_past_worker_timeout(now) ||
           (is_gathering_ && is_takeover_ &&
            now >= options_->failover_timeout.after(*stalled_since_));
  }
  [[nodiscard]] bool is_past_worker_timeout(TimePoint now) const {
    return stalled_since_ && now >= options_->worker_timeout.after(*stalled_since_);
  }

 private:
  std::uint64_t& add(WorkerId worker, std::uint64_t step) {
    if (is_gathering_) {
      gathered_.insert(worker);
      if (gathered_.size() >= static_cast<std::size_t>(options_->workers)) {
        stop_gathering();
      }
    }
    return next_steps_.try_emplace(worker, step).first->second;
  }

  const ServerOptions* options_;
  std::uint64_t first_step_;
  std::map<WorkerId, std::uint64_t> next_steps_;
  bool is_gathering_ = true;
  bool is_takeover_ = false;  ///< A worker has called that had joined an earlier server.
  std::set<WorkerId> gathered_;
  std::uint64_t stalled_step_ = no_step;
  std::optional<TimePoint> stalled_since_;
};

}  // namespace antiphon::ps::internal
