#include "actors/rank/diagnostics/flight_record_saver.hpp"

#include <chrono>
#include <functional>
#include <set>

namespace antiphon {
namespace {

/// Whether such an operation stays pending in a healthy job.
bool waits_indefinitely(OperationKind kind) noexcept {
  using enum OperationKind;
  return kind == serve || kind == channel || kind == next_lost_rank || kind == sleep;
}

}  // namespace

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
                                .members = {}};
  std::set<Context> queues;
  std::size_t others = 0;
  state_.requests.start_timers();
  state_.requests.for_each_pending([&](const Operation& operation) {
    // Later collectives only wait behind the first of their context.
    const bool is_saved =
        operation.kind == OperationKind::collective
            ? queues.size() < FlightRecorder::capacity && queues.insert(operation.context).second
            : !waits_indefinitely(operation.kind) && others++ < FlightRecorder::capacity;
    if (is_saved) {
      snapshot.operations.push_back(operation.record());
      remember_group(operation);
    }
  });
  for (const CallRecord& record : snapshot.operations) {
    if (const auto* const members = groups_.find(record.context)) {
      snapshot.members[record.context] = *members;
    }
  }
  state_.flight_record_file->write(std::move(snapshot));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next save may succeed
}

void FlightRecordSaver::remember_group(const Operation& operation) noexcept try {
  using enum OperationKind;
  if ((operation.kind != collective && operation.kind != send && operation.kind != receive) ||
      groups_.contains(operation.context)) {
    return;
  }
  std::vector<PeerName> names(static_cast<std::size_t>(operation.members->size()));
  for (int rank = 0; PeerName & name : names) {
    name = state_.directory.name_of(operation.members->peer(rank++));
  }
  groups_.set(operation.context, std::make_shared<std::vector<PeerName>>(std::move(names)));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the record then lacks the group
}

}  // namespace antiphon
