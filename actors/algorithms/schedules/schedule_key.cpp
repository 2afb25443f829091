#include "actors/algorithms/schedules/schedule_key.hpp"

#include "actors/algorithms/schedules/all_reduce.hpp"
#include "actors/algorithms/schedules/all_to_all.hpp"
#include "actors/algorithms/schedules/barrier.hpp"
#include "actors/algorithms/schedules/broadcast.hpp"
#include "actors/algorithms/schedules/gather.hpp"
#include "actors/algorithms/schedules/reduce_scatter.hpp"
#include "actors/algorithms/schedules/scan.hpp"
#include "actors/algorithms/schedules/scatter.hpp"

#include <set>

namespace antiphon {
namespace {

/// Has each frame of data answered by a signal, which paces its sender and ends its loan. With
/// `all` false, data that comes back from the same peer does instead.
Schedule with_receipts(Schedule steps, bool all) {
  std::set<int> sent_to;
  std::set<int> heard_from;
  for (const Step& step : steps) {
    (step.sends() ? sent_to : heard_from).insert(step.peer);
  }
  Schedule signals;
  Schedule awaits;
  for (Step step : steps) {
    const bool mutual = sent_to.contains(step.peer) && heard_from.contains(step.peer);
    if ((step.sends() || step.receives()) && (all || !mutual)) {
      step.action = step.sends() ? Action::await : Action::signal;
      (step.action == Action::await ? awaits : signals).push_back(step);
    }
  }
  steps.insert(steps.end(), signals.begin(), signals.end());
  steps.insert(steps.end(), awaits.begin(), awaits.end());
  return steps;
}

Schedule latency_schedule(const ScheduleKey& key, int rank, int size) {
  const bool factor = key.premultiply;
  switch (key.kind) {
    case CollectiveKind::barrier: break;
    case CollectiveKind::broadcast: return doubling_broadcast(rank, size, key.root);
    case CollectiveKind::all_reduce: return doubling_all_reduce(rank, size, factor, Space::output);
    case CollectiveKind::reduce:
      return doubling_all_reduce(rank, size, factor,
                                 rank == key.root ? Space::output : Space::spare);
    case CollectiveKind::reduce_scatter: return doubling_reduce_scatter(rank, size, factor);
    case CollectiveKind::scan: return doubling_scan(rank, size, factor, /*inclusive=*/true);
    case CollectiveKind::exclusive_scan:
      return doubling_scan(rank, size, factor, /*inclusive=*/false);
    case CollectiveKind::all_gather: return doubling_all_gather(rank, size, Space::output);
    case CollectiveKind::gather:
      return doubling_all_gather(rank, size, rank == key.root ? Space::output : Space::spare);
    case CollectiveKind::scatter: return doubling_scatter(rank, size, key.root);
    case CollectiveKind::all_to_all: return doubling_all_to_all(rank, size);
  }
  return barrier_schedule(rank, size);
}

Schedule bandwidth_schedule(const ScheduleKey& key, int rank, const Hosts& hosts) {
  const int size = hosts.size();
  const bool factor = key.premultiply;
  switch (key.kind) {
    case CollectiveKind::barrier: break;
    case CollectiveKind::broadcast: return tree_broadcast(rank, hosts, key.root);
    case CollectiveKind::all_reduce:
      return hosts.follow_the_tree() ? halving_all_reduce(rank, size, factor, key.halves_all,
                                                          key.algorithm == Algorithm::lending)
                                     : tree_all_reduce(rank, hosts, factor);
    case CollectiveKind::reduce: return halving_reduce(rank, size, factor, key.root);
    case CollectiveKind::reduce_scatter: return pairwise_reduce_scatter(rank, size, factor);
    case CollectiveKind::scan: return pruned_scan(rank, size, factor, /*inclusive=*/true);
    case CollectiveKind::exclusive_scan:
      return pruned_scan(rank, size, factor, /*inclusive=*/false);
    case CollectiveKind::all_gather: return relayed_all_gather(rank, hosts);
    case CollectiveKind::gather: return direct_gather(rank, size, key.root);
    case CollectiveKind::scatter: return direct_scatter(rank, size, key.root);
    case CollectiveKind::all_to_all: return pairwise_all_to_all(rank, size);
  }
  return {};
}

}  // namespace

Schedule make_schedule(const ScheduleKey& key, int rank, std::span<const int> hosts) {
  if (key.algorithm == Algorithm::latency) {
    return latency_schedule(key, rank, static_cast<int>(hosts.size()));
  }
  Schedule steps = bandwidth_schedule(key, rank, Hosts(hosts));
  if (key.kind == CollectiveKind::all_reduce) {
    return steps;  // No rank finishes a segment before all have begun it.
  }
  // With uneven blocks, the data that comes back may run out first.
  return with_receipts(std::move(steps), key.algorithm == Algorithm::lending || key.uneven);
}

}  // namespace antiphon
