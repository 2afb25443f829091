#include "actors/rank/diagnostics/flight_recorder.hpp"

#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

namespace antiphon {
namespace {

/// How much of its trace a rank may lose if it is killed.
constexpr std::chrono::seconds trace_delay{1};

/// Whether other ranks have taken part in the call, which shows that it was made in the right
/// group. A small send succeeds without them.
bool involved_others(const CallRecord& record) noexcept {
  return record.ended && !record.error && !std::holds_alternative<SendDetails>(record.details);
}

}  // namespace

void FlightRecorder::end(const Operation& operation, const Error* error) noexcept {
  CallRecord& record = ring_[ended_++ % capacity];
  if (&operation == last_pending_) {
    last_pending_ = nullptr;
    last_ended_ = &record;
  } else if (&record == last_ended_) {
    std::swap(overwritten_, record);
    last_ended_ = &overwritten_;
  }
  // An exact reading of the clock would be a large part of an operation that never had to wait.
  latest_time_ =
      operation.is_timed ? exact_time() : std::max(latest_time_, loop_.clock().coarse_now());
  operation.describe_in(record);
  record.started = operation.is_timed ? operation.started : latest_time_;
  record.ended = latest_time_;
  record.error.reset();
  if (error != nullptr) {
    record.error = *error;
    record.is_error_expected = operation.expects(*error);
    if (on_failure && !record.is_error_expected) {
      on_failure(operation);
    }
  }
  try {
    if (trace_ && trace_->add(record)) {
      loop_.set_alarm(latest_time_ + trace_delay);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the operation matters more
  }
}

std::string FlightRecorder::describe_last_call(Context base_context) const {
  const auto called = [base_context](const CallRecord& record) {
    const bool is_elsewhere = record.base_context != base_context && !involved_others(record);
    return "last called " + record.call() + (is_elsewhere ? " (in another group)" : "");
  };
  const TimePoint now = loop_.clock().now();
  if (last_pending_ != nullptr) {
    return fmt::format(
        "{}, which has been pending for {}", called(last_pending_->record()),
        seconds_text(last_pending_->is_timed ? now - last_pending_->started : Duration()));
  }
  if (last_ended_ == nullptr) {
    return "has made no call yet";
  }
  return fmt::format("{}, which {} {} ago", called(*last_ended_),
                     last_ended_->error ? "failed" : "succeeded",
                     seconds_text(now - last_ended_->ended.value_or(now)));
}

std::vector<CallRecord> FlightRecorder::ended_records() const {
  std::vector<CallRecord> records;
  for (std::uint64_t index = ended_ - std::min(ended_, capacity); index < ended_; ++index) {
    records.push_back(ring_[index % capacity]);
  }
  return records;
}

void FlightRecorder::flush_trace() {
  if (trace_) {
    trace_->flush();
  }
}

}  // namespace antiphon
