#include "actors/algorithms/schedules/schedule_key.hpp"

#include "actors/algorithms/schedules/collectives.hpp"

#include <set>

namespace antiphon {
namespace {

Schedule steps_for(const ScheduleRequest& request) {
  switch (request.kind) {
    case CollectiveKind::barrier: return barrier_schedule(request);
    case CollectiveKind::broadcast: return broadcast_schedule(request);
    case CollectiveKind::all_reduce: return all_reduce_schedule(request);
    case CollectiveKind::reduce: return reduce_schedule(request);
    case CollectiveKind::reduce_scatter: return reduce_scatter_schedule(request);
    case CollectiveKind::scan:
    case CollectiveKind::exclusive_scan: return scan_schedule(request);
    case CollectiveKind::all_gather: return all_gather_schedule(request);
    case CollectiveKind::gather: return gather_schedule(request);
    case CollectiveKind::scatter: return scatter_schedule(request);
    case CollectiveKind::all_to_all: return all_to_all_schedule(request);
  }
  return {};
}

/// Appends steps that acknowledge each data frame with a signal. An acknowledgement keeps a sender
/// from running ahead of its receiver, and tells a zero-copy sender that its buffer has been read.
/// Unless `always` is set, ranks that send each other data need none: the data paces them.
void append_acknowledgements(Schedule& steps, bool always) {
  std::set<int> sent_to;
  std::set<int> received_from;
  for (const Step& step : steps) {
    (step.sends() ? sent_to : received_from).insert(step.peer);
  }
  Schedule signals;
  Schedule waits;
  for (Step step : steps) {
    const bool is_mutual = sent_to.contains(step.peer) && received_from.contains(step.peer);
    if ((step.sends() || step.receives()) && (always || !is_mutual)) {
      // The copy keeps its extent, so it is skipped for the same segments as the data frame.
      step.action = step.sends() ? Action::wait_for_signal : Action::signal;
      (step.action == Action::wait_for_signal ? waits : signals).push_back(step);
    }
  }
  steps.insert(steps.end(), signals.begin(), signals.end());
  steps.insert(steps.end(), waits.begin(), waits.end());
}

}  // namespace

Schedule make_schedule(const ScheduleKey& key, int rank, std::span<const int> hosts) {
  const ScheduleRequest request{key, rank, static_cast<int>(hosts.size()), hosts};
  Schedule steps = steps_for(request);
  // An all-reduce paces itself: no rank finishes a segment before all ranks have begun it.
  if (!request.is_small() && key.kind != CollectiveKind::all_reduce) {
    // With uneven blocks, the data in one direction may end before the data in the other.
    append_acknowledgements(steps, /*always=*/key.algorithm == Algorithm::zero_copy || key.uneven);
  }
  return steps;
}

}  // namespace antiphon
