#include "actors/algorithms/schedules/broadcast.hpp"

#include "actors/algorithms/schedules/barrier.hpp"
#include "actors/algorithms/schedules/tree.hpp"

#include <algorithm>

namespace antiphon {
namespace {

/// Adds the steps of `rank`, if it is among `ranks`, in a binary tree that grows from `top`.
void pass_down(Schedule& steps, int rank, std::vector<int> ranks, int top) {
  std::ranges::rotate(ranks, std::ranges::find(ranks, top));
  const auto place = static_cast<std::size_t>(std::ranges::find(ranks, rank) - ranks.begin());
  if (place > 0 && place < ranks.size()) {
    steps.push_back(Step::receive(ranks[(place - 1) / 2], {}));
  }
  for (const std::size_t child : {(2 * place) + 1, (2 * place) + 2}) {
    if (child < ranks.size()) {
      steps.push_back(Step::send(ranks[child], {}));
    }
  }
}

}  // namespace

Schedule doubling_broadcast(int rank, int size, int root, Space space, int blocks) {
  Schedule steps = barrier_schedule(rank, size);
  for (Step& step : steps) {
    const int sender = step.sends() ? rank : step.peer;
    if (block_of(sender, meeting_level(rank, step.peer), size).contains(root)) {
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
  pass_down(steps, rank, leaders, root);
  pass_down(steps, rank, hosts.of(rank), leader_of(hosts.of(rank)));
  return steps;
}

}  // namespace antiphon
