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
  /// Excludes the calls that end at once: those with a bad argument or `no_rank`, a send or receive
  /// whose stop was already requested, a send whose deadline had passed, and calls after shutdown.
  std::uint64_t operations_started = 0;
  /// The operations that ended without a fault. That includes cancelled operations, and the normal
  /// end of a stream.
  std::uint64_t operations_succeeded = 0;
  std::uint64_t operations_failed = 0;

  /// Traffic with other ranks. Bytes include frame headers, and data that is read in place.
  std::uint64_t frames_sent = 0;
  std::uint64_t frames_received = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  /// The messages that are now waiting here for a receive, and their share of `backlog_bytes`.
  std::uint64_t unmatched_messages = 0;
  std::uint64_t unmatched_bytes = 0;
  /// How often a receiver's full backlog has made this rank's sends wait.
  std::uint64_t send_stalls = 0;

  std::uint64_t ranks_lost = 0;

  /// The operations that were given to NCCL. Other GPU operations are staged.
  std::uint64_t nccl_operations = 0;
  /// The bytes that staged operations have sent to ranks on the same GPU by CUDA IPC. They do not
  /// pass through the host, and are not part of `bytes_sent`.
  std::uint64_t cuda_ipc_bytes = 0;
};

/// An entry of the flight recorder.
struct OperationRecord {
  /// "all_reduce(f32[1000], SUM) #17", "recv(from any rank, tag 7) on key 3"
  std::string call;
  std::string operation;  ///< "all_reduce"
  std::optional<std::uint64_t> key;
  /// A collective's position in its group, counted from 1 and equal on every rank. It is 0 for a
  /// collective on a key, and for every other operation.
  std::uint64_t number = 0;
  TimePoint started;
  /// The time until the operation ended, or until now if it is pending. An operation that ends
  /// without waiting is timed only to the kernel's tick, a few milliseconds.
  std::chrono::nanoseconds duration{};
  bool pending = false;
  std::optional<Error> error;
};

/// Prints one line: the call, and how it ended.
ANTIPHON_API std::ostream& operator<<(std::ostream& out, const OperationRecord& record);

enum class LogLevel : std::uint8_t {
  info,     ///< The launch, ranks that leave, and groups that shrink.
  warning,  ///< Lost ranks, failed groups, unhandled failures, and refused connections.
  off,
};

struct LogEntry {
  LogLevel level = LogLevel::info;
  int rank = 0;      ///< The world rank of the runtime that logged the entry.
  std::string text;  ///< One line of UTF-8. Control characters and invalid bytes are escaped.
};

/// Prints a line such as "antiphon: rank 0: warning: rank 2 was lost: ..."
ANTIPHON_API std::ostream& operator<<(std::ostream& out, const LogEntry& entry);

}  // namespace antiphon
