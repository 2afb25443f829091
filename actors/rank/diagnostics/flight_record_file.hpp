#pragma once

#include "actors/operations/call_record.hpp"
#include "runtime/system/log.hpp"
#include "transport/peer_id.hpp"

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace antiphon {

/// A rank's flight record at one moment, with what is needed to match it with other ranks'.
struct FlightRecordSnapshot {
  using MemberNames = std::shared_ptr<const std::vector<PeerName>>;

  TimePoint time;
  PeerName own_name{};
  PeerName first_name{};  ///< Of the world's rank 0. It identifies the launch.
  std::vector<CallRecord> operations;
  std::map<Context, MemberNames> members;  ///< For the pending and the failed operations.
};

/// The file that holds a rank's latest snapshot, for `antiphon-info --flight-records`. A completion
/// thread writes it.
class FlightRecordFile {
 public:
  /// Makes the directory and the file. Throws `Error`.
  FlightRecordFile(const std::string& directory, int rank, const Log& log,
                   std::shared_ptr<CompletionPool> pool);

  /// Replaces the file's contents. If the disk has fallen far behind, `snapshot` is dropped.
  void write(FlightRecordSnapshot snapshot) const noexcept;

 private:
  std::shared_ptr<BackgroundQueue<FlightRecordSnapshot>> queue_;
};

}  // namespace antiphon
