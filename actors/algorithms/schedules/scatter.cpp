#include "actors/algorithms/schedules/collectives.hpp"

namespace antiphon {

/// Small: the root broadcasts all blocks, and each rank keeps its own.
/// Large: the root sends each rank its block.
Schedule scatter_schedule(const ScheduleRequest& request) {
  const int rank = request.rank;
  const Space all_blocks = rank == request.root ? Space::input : Space::scratch;
  Schedule steps;
  if (request.is_small()) {
    steps = doubling_broadcast(request, all_blocks, request.size);
  } else if (rank == request.root) {
    for (const int peer : pairwise_order(rank, request.size)) {
      steps.push_back(Step::send(peer, {Space::input, peer}));
    }
  } else {
    return {Step::receive(request.root, {Space::output})};
  }
  steps.push_back(Step::local(Action::copy, {all_blocks, rank}, {Space::output}));
  return steps;
}

}  // namespace antiphon
