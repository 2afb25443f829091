#include "actors/algorithms/schedules/scatter.hpp"

#include "actors/algorithms/schedules/broadcast.hpp"
#include "actors/algorithms/schedules/tree.hpp"

namespace antiphon {
Schedule doubling_scatter(int rank, int size, int root) {
  const Space all = rank == root ? Space::input : Space::spare;
  Schedule steps = doubling_broadcast(rank, size, root, all, size);
  steps.push_back(Step::local(Action::copy, {all, rank}, {Space::output}));
  return steps;
}

Schedule direct_scatter(int rank, int size, int root) {
  if (rank != root) {
    return {Step::receive(root, {Space::output})};
  }
  Schedule steps;
  for (const int peer : pairwise_order(rank, size)) {
    steps.push_back(Step::send(peer, {Space::input, peer}));
  }
  steps.push_back(Step::local(Action::copy, {Space::input, rank}, {Space::output}));
  return steps;
}

}  // namespace antiphon
