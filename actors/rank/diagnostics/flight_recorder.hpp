#pragma once

#include "actors/operations/operation.hpp"
#include "actors/rank/diagnostics/trace.hpp"
#include "runtime/loop/loop.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace antiphon {

/// Keeps the records of a rank's latest operations, and feeds its trace.
class FlightRecorder {
 public:
  static constexpr std::size_t capacity = 256;

  FlightRecorder(Loop& loop, std::optional<Trace> trace) : loop_(loop), trace_(std::move(trace)) {}

  [[nodiscard]] bool is_tracing() const noexcept { return trace_.has_value(); }

  /// `operation` must stay alive until its `end`.
  void begin(const Operation& operation) noexcept { last_pending_ = &operation; }
  /// Reads the clock, for the start of an operation that has to wait.
  TimePoint exact_time() noexcept { return latest_time_ = loop_.clock().now(); }
  /// `error` is null after a success.
  void end(const Operation& operation, const Error* error) noexcept;

  /// "last called barrier() #4, which succeeded 2 s ago", for a peer that is waiting for this rank
  /// in the group `base_context`.
  [[nodiscard]] std::string describe_last_call(Context base_context) const;
  /// The operations that have ended, oldest first.
  [[nodiscard]] std::vector<CallRecord> ended_records() const;

  /// Hands the collected records to the trace's writer.
  void flush_trace();

  /// If set, it is called with each operation that fails unexpectedly. It must not throw.
  std::function<void(const Operation&)> on_failure;

 private:
  Loop& loop_;
  std::optional<Trace> trace_;
  std::vector<CallRecord> ring_{capacity};
  std::uint64_t ended_ = 0;
  TimePoint latest_time_;  ///< Keeps coarse times from lying before earlier exact ones.
  // The latest call is either pending, or in the ring, or has been moved out to `overwritten_`.
  const Operation* last_pending_ = nullptr;
  const CallRecord* last_ended_ = nullptr;
  CallRecord overwritten_;
};

}  // namespace antiphon
