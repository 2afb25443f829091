#pragma once

#include "actors/rank/diagnostics/flight_record_file.hpp"
#include "actors/rank/rank_state.hpp"
#include "runtime/system/bounded_map.hpp"

namespace antiphon {

/// Saves the rank's flight record at intervals, so that a rank that hangs or is killed leaves one.
/// It does nothing unless `RankState::flight_record_file` is set.
class FlightRecordSaver {
 public:
  explicit FlightRecordSaver(RankState& state);

  void on_alarm() noexcept;
  void save() noexcept;

 private:
  /// Keeps the names of the members of the operation's group, which may be gone by the next save.
  void remember_group(const Operation& operation) noexcept;

  RankState& state_;
  BoundedMap<Context, FlightRecordSnapshot::MemberNames> groups_{2 * FlightRecorder::capacity};
  TimePoint next_save_;
};

}  // namespace antiphon
