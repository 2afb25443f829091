#include "actors/algorithms/schedules/collectives.hpp"

#include <algorithm>

namespace antiphon {
namespace {

/// Appends the steps of `rank`, if it is among `ranks`, for a binary tree that is rooted at `top`.
void append_binary_tree(Schedule& steps, int rank, std::vector<int> ranks, int top) {
  std::ranges::rotate(ranks, std::ranges::find(ranks, top));
  const auto position = static_cast<std::size_t>(std::ranges::find(ranks, rank) - ranks.begin());
  if (position > 0 && position < ranks.size()) {
    steps.push_back(Step::receive(ranks[(position - 1) / 2], {}));
  }
  for (const std::size_t child : {(2 * position) + 1, (2 * position) + 2}) {
    if (child < ranks.size()) {
      steps.push_back(Step::send(ranks[child], {}));
    }
  }
}

}  // namespace

// The barrier's frames that come from the root's subtree carry the data.
Schedule doubling_broadcast(const ScheduleRequest& request, Space space, int blocks) {
  const int rank = request.rank;
  Schedule steps = doubling_barrier(rank, request.size);
  for (Step& step : steps) {
    const int sender = step.sends() ? rank : step.peer;
    if (subtree_of(sender, merge_level(rank, step.peer), request.size).contains(request.root)) {
      step = (step.sends() ? Step::send : Step::receive)(step.peer, {space}).spanning(blocks);
    }
  }
  return steps;
}

Schedule tree_broadcast(int rank, const Hosts& hosts, int root) {
  const auto leader_of = [&](const std::vector<int>& host) {
    return &host == &hosts.of(root) ? root : host.front();
  };
  std::vector<int> leaders(hosts.all().size());
  std::ranges::transform(hosts.all(), leaders.begin(), leader_of);
  Schedule steps;
  append_binary_tree(steps, rank, leaders, root);
  append_binary_tree(steps, rank, hosts.of(rank), leader_of(hosts.of(rank)));
  return steps;
}

Schedule broadcast_schedule(const ScheduleRequest& request) {
  return request.is_small() ? doubling_broadcast(request, Space::output, /*blocks=*/1)
                            : tree_broadcast(request.rank, Hosts(request.hosts), request.root);
}

}  // namespace antiphon
