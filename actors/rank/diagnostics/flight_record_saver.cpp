#include "actors/rank/diagnostics/flight_record_saver.hpp"

#include <chrono>
#include <functional>

namespace antiphon {

FlightRecordSaver::FlightRecordSaver(RankState& state) : state_(state) {
  if (state_.flight_record_file) {
    state_.recorder.on_failure = std::bind_front(&FlightRecordSaver::remember_group, this);
    state_.set_alarm(state_.now());
  }
}

void FlightRecordSaver::on_alarm() noexcept {
  constexpr std::chrono::seconds save_interval{2};
  if (!state_.flight_record_file) {
    return;
  }
  if (next_save_ <= state_.now()) {
    next_save_ = state_.now() + save_interval;
    save();
  }
  state_.set_alarm(next_save_);
}

void FlightRecordSaver::save() noexcept try {
  if (!state_.flight_record_file) {
    return;
  }
  FlightRecordSnapshot snapshot{.time = state_.now(),
                                .own_name = state_.directory.own_name(),
                                .first_name = state_.directory.name_of(0),
                                .operations = state_.recorder.ended_records(),
                                .groups = {}};
  const std::size_t limit = snapshot.operations.size() + FlightRecorder::capacity;
  state_.requests.start_timers();
  state_.requests.for_each_pending([&](const Operation& operation) {
    if (snapshot.operations.size() < limit) {
      snapshot.operations.push_back(operation.record());
      remember_group(operation);
    }
  });
  for (const CallRecord& record : snapshot.operations) {
    if (const auto* const members = groups_.find(record.base_context)) {
      snapshot.groups[record.base_context] = *members;
    }
  }
  state_.flight_record_file->write(std::move(snapshot));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next save may succeed
}

void FlightRecordSaver::remember_group(const Operation& operation) noexcept try {
  using enum OperationKind;
  if ((operation.kind != collective && operation.kind != send && operation.kind != receive) ||
      groups_.contains(operation.base_context)) {
    return;
  }
  std::vector<PeerName> names(static_cast<std::size_t>(operation.members->size()));
  for (int rank = 0; PeerName & name : names) {
    name = state_.directory.name_of(operation.members->peer(rank++));
  }
  groups_.set(operation.base_context, std::make_shared<std::vector<PeerName>>(std::move(names)));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the record then lacks the group
}

}  // namespace antiphon
