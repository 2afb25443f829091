#pragma once

#include <antiphon/timeout.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace antiphon {

// The empty initialisers let callers name some fields without a warning about the rest.
// NOLINTBEGIN(readability-redundant-member-init)

/// The last argument of every operation. Given both limits, the earlier applies; given neither,
/// the group's timeout.
struct CallOptions {
  std::optional<Timeout> timeout{};
  std::optional<TimePoint> deadline{};
};

enum class TransportKind : std::uint8_t {
  automatic,  ///< Shared memory to the ranks of this host, MPI to the others.
  shm,
  mpi,
};

/// A field that is left empty comes from the environment variable named, else from its default.
struct RuntimeOptions {
  /// ANTIPHON_TRANSPORT; automatic.
  std::optional<TransportKind> transport{};
  /// How long an operation on `world()` may take. ANTIPHON_TIMEOUT; 10 minutes.
  std::optional<Timeout> timeout{};
  /// How long shutdown may spend delivering. ANTIPHON_SHUTDOWN_TIMEOUT; 10 seconds.
  std::optional<Timeout> shutdown_timeout{};
  /// Up to this size, data travels with its envelope. ANTIPHON_INLINE_BYTES; 4 KiB.
  std::optional<std::size_t> inline_bytes{};
  /// The memory that one sender's unmatched messages may take. ANTIPHON_BACKLOG_BYTES; 4 MiB.
  std::optional<std::size_t> backlog_bytes{};
};

// NOLINTEND(readability-redundant-member-init)

}  // namespace antiphon
