#pragma once

#include "actors/diagnosis/trace.hpp"
#include "actors/operation.hpp"
#include "runtime/loop/loop.hpp"
#include "runtime/system/log.hpp"

#include <optional>
#include <vector>

namespace antiphon {

/// What a rank has done: its counters, its latest operations, its log and its trace. For the
/// holder of the loop.
class Journal {
 public:
  Journal(Loop& loop, Log log, std::optional<Trace> trace)
      : loop_(loop), log_(std::move(log)), trace_(std::move(trace)) {}

  [[nodiscard]] Counters& counters() noexcept { return counters_; }
  [[nodiscard]] const Log& log() const noexcept { return log_; }
  [[nodiscard]] bool is_tracing() const noexcept { return trace_.has_value(); }

  /// `operation` must last until its `end`.
  void begin(Operation& operation) noexcept {
    if (trace_) {
      operation.started = loop_.clock().now();  // Otherwise only one that has to wait is timed.
    }
    ++counters_.operations_started;
    last_pending_ = &operation;
  }
  /// `failure` is null after a success.
  void end(const Operation& operation, const Error* failure) noexcept;

  /// Both, for a send that was over at once. It is timed roughly, since an exact reading of the
  /// clock would take as long as the send.
  void note_send(const SendParticulars& send, Context base_context,
                 const std::optional<std::uint64_t>& key,
                 const std::shared_ptr<const std::string>& label) noexcept;

  /// "last called barrier() #4, which succeeded 2 s ago", for one who waits in the group
  /// `base_context`.
  [[nodiscard]] std::string last_call(Context base_context) const;
  /// The operations that have ended, oldest first.
  [[nodiscard]] std::vector<OperationRecord> recent() const;

  void flush_trace();
  /// Hands over the rest of the trace.
  void close() noexcept;

 private:
  static constexpr std::size_t capacity = 256;

  Loop& loop_;
  Log log_;
  std::optional<Trace> trace_;
  Counters counters_;

  std::vector<CallRecord> ring_{capacity};
  std::uint64_t ended_ = 0;
  TimePoint last_ending_;

  // The latest call to begin is pending, or is in the ring, or has been copied out of it.
  const Operation* last_pending_ = nullptr;
  const CallRecord* last_ended_ = nullptr;
  CallRecord displaced_;
};

}  // namespace antiphon
