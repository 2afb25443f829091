#pragma once

#include <antiphon/error.hpp>
#include <antiphon/export.hpp>
#include <antiphon/timeout.hpp>

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

namespace antiphon {

/// What a rank has done since its launch.
struct Counters {
  /// Not counting the calls that end on the spot: for a bad argument, a stop that was requested
  /// before a send or receive, a send whose deadline had passed, `no_rank`, or a runtime that has
  /// shut down.
  std::uint64_t operations_started = 0;
  /// The operations that ended without a fault. That includes a cancellation, and the normal end of
  /// a stream.
  std::uint64_t operations_succeeded = 0;
  std::uint64_t operations_failed = 0;

  // Traffic with other ranks. Bytes include the heads of frames, and what is read in place.
  std::uint64_t frames_sent = 0;
  std::uint64_t frames_received = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  // The messages that are waiting here for a receive now, and what they take of `backlog_bytes`.
  std::uint64_t unmatched_messages = 0;
  std::uint64_t unmatched_bytes = 0;
  /// How often a receiver's full backlog has made this rank's sends wait.
  std::uint64_t send_stalls = 0;

  std::uint64_t ranks_lost = 0;

  /// The operations that NCCL has been given. Any other on a GPU is staged through host memory.
  std::uint64_t nccl_operations = 0;
};

/// An entry of the flight recorder.
struct OperationRecord {
  /// "all_reduce(f32[1000], SUM) #17", "recv(from any rank, tag 7) on key 3"
  std::string call;
  std::string operation;  ///< "all_reduce"
  std::optional<std::uint64_t> key;
  /// Counts a group's collectives from 1, alike on every rank. It is 0 on a key, and for the rest.
  std::uint64_t number = 0;
  TimePoint started;
  /// Until it ended, or until now if it is pending.
  std::chrono::nanoseconds duration{};
  bool pending = false;
  std::optional<Error> error;
};

/// One line: the call, and how it ended.
ANTIPHON_API std::ostream& operator<<(std::ostream& out, const OperationRecord& record);

enum class LogLevel : std::uint8_t {
  info,     ///< The launch, ranks that leave, and groups that shrink.
  warning,  ///< Lost ranks, failed groups, unhandled failures, and refused connections.
  off,
};

struct LogEntry {
  LogLevel level = LogLevel::info;
  int rank = 0;      ///< In the world, of the runtime that speaks.
  std::string text;  ///< One line of UTF-8. Control characters and invalid bytes are escaped.
};

/// "antiphon: rank 0: warning: rank 2 was lost: ..."
ANTIPHON_API std::ostream& operator<<(std::ostream& out, const LogEntry& entry);

}  // namespace antiphon
