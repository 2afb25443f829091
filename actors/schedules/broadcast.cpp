#include "actors/schedules/broadcast.hpp"

#include "actors/schedules/barrier.hpp"
#include "actors/schedules/tree.hpp"

namespace antiphon {

Schedule doubling_broadcast(int rank, int size, int root) {
  Schedule steps = barrier_schedule(rank, size);
  for (Step& step : steps) {
    const int sender = step.sends() ? rank : step.peer;
    if (block_of(sender, meeting_level(rank, step.peer), size).contains(root)) {
      step.action = step.sends() ? Action::send : Action::receive;
    }
  }
  return steps;
}

Schedule tree_broadcast(int rank, int size, int root) {
  const int place = (rank - root + size) % size;
  const auto rank_at = [&](int other) { return (other + root) % size; };
  Schedule steps;
  if (place > 0) {
    const int parent = rank_at((place - 1) / 2);
    steps.push_back({Action::receive, parent});
    steps.push_back({Action::signal, parent});  // Paces the parent, and ends its loan.
  }
  for (const Action action : {Action::send, Action::await}) {
    for (int child = (2 * place) + 1; child <= (2 * place) + 2 && child < size; ++child) {
      steps.push_back({action, rank_at(child)});
    }
  }
  return steps;
}

}  // namespace antiphon
