#include "actors/diagnosis/journal.hpp"

#include "runtime/system/text.hpp"

#include <fmt/core.h>

namespace antiphon {

namespace {

/// How much of its trace a rank that is killed may lose.
constexpr std::chrono::seconds trace_delay{1};

/// Whether other ranks have met the call, which shows that it was made in the right group. A small
/// send succeeds without them.
bool was_answered(const CallRecord& record) noexcept {
  return record.ended && !record.failure &&
         !std::holds_alternative<SendParticulars>(record.particulars);
}

}  // namespace

void Journal::end(const Operation& operation, const Error* failure) noexcept {
  const bool has_failed = failure != nullptr && !operation.expects(*failure);
  ++(has_failed ? counters_.operations_failed : counters_.operations_succeeded);
  CallRecord& record = ring_[ended_++ % capacity];
  if (&operation == last_pending_) {
    last_pending_ = nullptr;
    last_ended_ = &record;
  } else if (&record == last_ended_) {
    std::swap(displaced_, record);
    last_ended_ = &displaced_;
  }

  const TimePoint now = last_ending_ = loop_.clock().now();
  operation.describe_in(record);
  record.started = operation.entry || trace_ ? operation.started : now;
  record.ended = now;
  record.failure = failure != nullptr ? std::optional(failure->code()) : std::nullopt;

  try {
    if (failure != nullptr) {
      record.reason = failure->reason();
      record.ranks = failure->ranks();
    }
    if (trace_ && trace_->add(record)) {
      loop_.set_alarm(now + trace_delay);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the answer matters more
  }
}

void Journal::note_send(const SendParticulars& send, Context base_context,
                        const std::optional<std::uint64_t>& key,
                        const std::shared_ptr<const std::string>& label) noexcept {
  ++counters_.operations_started;
  ++counters_.operations_succeeded;
  CallRecord& record = ring_[ended_++ % capacity];
  last_pending_ = nullptr;
  last_ended_ = &record;
  last_ending_ = std::max(last_ending_, loop_.clock().roughly_now());
  record.name = "send";
  record.particulars = send;
  record.base_context = base_context;
  record.key = key;
  record.label = label;
  record.ended = record.started = last_ending_;
  record.failure.reset();
}

std::string Journal::last_call(Context base_context) const {
  const auto called = [base_context](const CallRecord& record) {
    const bool is_astray = record.base_context != base_context && !was_answered(record);
    return "last called " + record.call() + (is_astray ? " (in another group)" : "");
  };
  const TimePoint now = loop_.clock().now();
  if (last_pending_ != nullptr) {
    return fmt::format("{}, which has been pending for {}", called(last_pending_->record()),
                       seconds_text(now - last_pending_->started));
  }
  if (last_ended_ == nullptr) {
    return "has made no call yet";
  }
  return fmt::format("{}, which {} {} ago", called(*last_ended_),
                     last_ended_->failure ? "failed" : "succeeded",
                     seconds_text(now - *last_ended_->ended));
}

std::vector<OperationRecord> Journal::recent() const {
  std::vector<OperationRecord> records;
  for (std::uint64_t index = ended_ - std::min(ended_, capacity); index < ended_; ++index) {
    records.push_back(ring_[index % capacity].for_users({}));
  }
  return records;
}

void Journal::flush_trace() {
  if (trace_) {
    trace_->flush();
  }
}

void Journal::close() noexcept {
  try {
    flush_trace();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the trace ends early
  }
  trace_.reset();
}

}  // namespace antiphon
