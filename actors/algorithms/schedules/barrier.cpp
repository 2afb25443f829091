#include "actors/algorithms/schedules/barrier.hpp"

#include "actors/algorithms/schedules/tree.hpp"

namespace antiphon {

Schedule barrier_schedule(int rank, int size) {
  Schedule steps;
  for (const Round& round : doubling_rounds(rank, size)) {
    for (const int peer : round.to) {
      steps.push_back({Action::signal, peer});
    }
    steps.push_back({Action::await, round.from});
  }
  return steps;
}

}  // namespace antiphon
