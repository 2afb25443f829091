#pragma once

#include <antiphon/detail/option.hpp>
#include <antiphon/diagnostics.hpp>
#include <antiphon/store.hpp>
#include <antiphon/timeout.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

namespace antiphon {

// The empty initialisers let callers name some fields without a warning about the rest.
// NOLINTBEGIN(readability-redundant-member-init)

/// The last argument of every operation. Given both limits, the earlier applies; given neither,
/// the group's timeout. A timeout asks the other ranks what they are doing, and is late by up to
/// half a second if one does not answer.
struct CallOptions {
  std::optional<Timeout> timeout{};
  std::optional<TimePoint> deadline{};
  /// A request to stop cancels the operation. Use it as a `std::stop_token`.
  detail::Option<std::stop_token> stop_token{};
};

enum class TransportKind : std::uint8_t {
  /// Shared memory where it works. Otherwise MPI in a job that MPI started, and else TCP.
  automatic,
  shm,
  mpi,
  tcp,
};

/// A field that is left empty comes from the environment variable named, else from its default.
/// Timeouts must be positive, except that `shutdown_timeout` may be zero.
struct RuntimeOptions {
  /// ANTIPHON_TRANSPORT; automatic.
  std::optional<TransportKind> transport{};
  /// How long an operation on `world()` may take. ANTIPHON_TIMEOUT; 10 minutes.
  std::optional<Timeout> timeout{};
  /// How long `launch` waits for the others. ANTIPHON_LAUNCH_TIMEOUT; `timeout`, but at least 10 s.
  std::optional<Timeout> launch_timeout{};
  /// How long shutdown may spend delivering. ANTIPHON_SHUTDOWN_TIMEOUT; 10 seconds.
  std::optional<Timeout> shutdown_timeout{};
  /// How long a rank may be silent before it counts as lost. A thread of the library speaks for it,
  /// however busy the program is. The same on all ranks. ANTIPHON_HEARTBEAT_TIMEOUT; 30 seconds.
  std::optional<Timeout> heartbeat_timeout{};
  /// Up to this size, data travels with its envelope. ANTIPHON_INLINE_BYTES; 4 KiB.
  std::optional<std::size_t> inline_bytes{};
  /// The memory that one sender's unmatched messages may take. ANTIPHON_BACKLOG_BYTES; 4 MiB.
  std::optional<std::size_t> backlog_bytes{};
  /// The most that `recv_message` allocates for one message. ANTIPHON_MAX_MESSAGE_BYTES; 16 GiB.
  std::optional<std::size_t> max_message_bytes{};

  /// This process's place in the job, both or neither. By default, the launcher's variables.
  std::optional<int> rank{};
  std::optional<int> world_size{};
  /// The name or IP address of rank 0's host, without a port. MASTER_ADDR, or what the launcher
  /// implies.
  std::optional<std::string> master_address{};
  /// ANTIPHON_MASTER_PORT, else MASTER_PORT, or what the launcher implies.
  std::optional<int> master_port{};
  /// Where the ranks meet instead.
  std::shared_ptr<Store> store{};
  /// Tells jobs apart that share a store, or that meet at one port by mistake. ANTIPHON_JOB_NAME.
  std::optional<std::string> job_name{};

  /// The interface, or the address, at which TCP peers find this rank. ANTIPHON_INTERFACE.
  std::optional<std::string> network_interface{};
  /// What every connection must prove that it knows. Without one, the ranks on a host must belong
  /// to one user. ANTIPHON_SECRET.
  std::optional<std::string> secret{};
  /// Lets a job without a secret listen beyond loopback, and lets anybody who can reach it join.
  /// ANTIPHON_INSECURE; false.
  std::optional<bool> insecure{};
  /// Which TCP links use TLS 1.3, keyed by the job's secret. The same on all ranks. ANTIPHON_TLS.
  /// - Unset: those that leave the host, if the job has a secret, given or made up by rank 0. MPI
  ///   and NCCL are used as they are, and the library does not encrypt their traffic.
  /// - true: all. Hosts are then joined by TCP instead of MPI, and `nccl` is off by default.
  /// - false: none.
  std::optional<bool> tls{};

  /// Lets NCCL carry operations on GPUs, where it can. Its connections are neither authenticated
  /// nor encrypted. ANTIPHON_NCCL; true, unless `tls` is true.
  std::optional<bool> nccl{};
  /// The file to load it from. ANTIPHON_NCCL_LIBRARY; the one that the process has, else
  /// libnccl.so.2.
  std::optional<std::string> nccl_library{};

  /// Gets the log in order, one entry at a time, on a completion thread. Without it, the log goes
  /// to stderr.
  std::function<void(const LogEntry&)> log{};
  /// The least that is logged. ANTIPHON_LOG; `info` with a `log` function, and else `warning`.
  std::optional<LogLevel> log_level{};
  /// Where each rank writes a timeline of its operations, for Perfetto. ANTIPHON_TRACE; nowhere.
  std::optional<std::string> trace_directory{};
};

// NOLINTEND(readability-redundant-member-init)

}  // namespace antiphon
