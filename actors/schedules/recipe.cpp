#include "actors/schedules/recipe.hpp"

#include "actors/schedules/all_reduce.hpp"
#include "actors/schedules/all_to_all.hpp"
#include "actors/schedules/barrier.hpp"
#include "actors/schedules/broadcast.hpp"
#include "actors/schedules/gather.hpp"
#include "actors/schedules/reduce_scatter.hpp"
#include "actors/schedules/scan.hpp"
#include "actors/schedules/scatter.hpp"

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

Schedule latency_schedule(const Recipe& recipe, int rank, int size) {
  const bool factor = recipe.premultiply;
  switch (recipe.flow) {
    case Flow::barrier: break;
    case Flow::broadcast: return doubling_broadcast(rank, size, recipe.root);
    case Flow::all_reduce: return doubling_all_reduce(rank, size, factor, Space::output);
    case Flow::reduce:
      return doubling_all_reduce(rank, size, factor,
                                 rank == recipe.root ? Space::output : Space::spare);
    case Flow::reduce_scatter: return doubling_reduce_scatter(rank, size, factor);
    case Flow::scan: return doubling_scan(rank, size, factor, /*inclusive=*/true);
    case Flow::exclusive_scan: return doubling_scan(rank, size, factor, /*inclusive=*/false);
    case Flow::all_gather: return doubling_all_gather(rank, size, Space::output);
    case Flow::gather:
      return doubling_all_gather(rank, size, rank == recipe.root ? Space::output : Space::spare);
    case Flow::scatter: return doubling_scatter(rank, size, recipe.root);
    case Flow::all_to_all: return doubling_all_to_all(rank, size);
  }
  return barrier_schedule(rank, size);
}

Schedule bandwidth_schedule(const Recipe& recipe, int rank, const Hosts& hosts) {
  const int size = hosts.size();
  const bool factor = recipe.premultiply;
  switch (recipe.flow) {
    case Flow::barrier: break;
    case Flow::broadcast: return tree_broadcast(rank, hosts, recipe.root);
    case Flow::all_reduce:
      return hosts.follow_the_tree() ? halving_all_reduce(rank, size, factor, recipe.halves_all,
                                                          recipe.algorithm == Algorithm::lending)
                                     : tree_all_reduce(rank, hosts, factor);
    case Flow::reduce: return halving_reduce(rank, size, factor, recipe.root);
    case Flow::reduce_scatter: return pairwise_reduce_scatter(rank, size, factor);
    case Flow::scan: return pruned_scan(rank, size, factor, /*inclusive=*/true);
    case Flow::exclusive_scan: return pruned_scan(rank, size, factor, /*inclusive=*/false);
    case Flow::all_gather: return relayed_all_gather(rank, hosts);
    case Flow::gather: return direct_gather(rank, size, recipe.root);
    case Flow::scatter: return direct_scatter(rank, size, recipe.root);
    case Flow::all_to_all: return pairwise_all_to_all(rank, size);
  }
  return {};
}

}  // namespace

Schedule make_schedule(const Recipe& recipe, int rank, std::span<const int> hosts) {
  if (recipe.algorithm == Algorithm::latency) {
    return latency_schedule(recipe, rank, static_cast<int>(hosts.size()));
  }
  Schedule steps = bandwidth_schedule(recipe, rank, Hosts(hosts));
  if (recipe.flow == Flow::all_reduce) {
    return steps;  // No rank finishes a segment before all have begun it.
  }
  // With uneven blocks, the data that comes back may run out first.
  return with_receipts(std::move(steps), recipe.algorithm == Algorithm::lending || recipe.uneven);
}

}  // namespace antiphon
