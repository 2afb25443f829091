#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

// The files that ranks save with ANTIPHON_FLIGHT_RECORDS.

namespace antiphon::tools {

using ProcessId = std::uint32_t;

struct SavedOperation {
  std::string call;
  std::string state;  ///< pending, succeeded, failed, or ended: by a cancellation or the like
  std::string error;
  double age = 0;                       ///< The seconds from its call until the record was saved.
  std::uint64_t context = 0;            ///< Identifies its group and key.
  std::optional<std::uint64_t> number;  ///< Set for a collective. It is 0 on a key.
  std::optional<std::size_t> peer;      ///< Set for a message with one peer: its rank in the group.
};

struct FlightRecord {
  ProcessId id = 0;
  ProcessId launch_id = 0;  ///< Equal for ranks that were launched together.
  int rank = 0;             ///< In the world.
  std::string host;
  int pid = 0;
  double launched = 0;  ///< In seconds of the wall clock.
  double saved = 0;
  std::map<std::uint64_t, std::vector<ProcessId>> members;  ///< By context.
  std::vector<SavedOperation> operations;  ///< Those that have ended, and then the pending ones.
};

using FlightRecords = std::map<ProcessId, FlightRecord>;

/// Reads the records of the job that wrote last to `folder`. Throws if there are none. A file that
/// is not valid is skipped, with a warning on stderr.
[[nodiscard]] FlightRecords read_latest_job(const std::filesystem::path& folder);

/// For each pending or failed operation, says which ranks have not made the matching call.
[[nodiscard]] std::string report_missing_ranks(const FlightRecords& records);

}  // namespace antiphon::tools
