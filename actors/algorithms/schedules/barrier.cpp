#include "actors/algorithms/schedules/collectives.hpp"

namespace antiphon {

Schedule doubling_barrier(int rank, int size) {
  Schedule steps;
  for (const Round& round : doubling_rounds(rank, size)) {
    for (const int peer : round.to) {
      steps.push_back({Action::signal, peer});
    }
    steps.push_back({Action::wait_for_signal, round.from});
  }
  return steps;
}

// A large schedule runs after the signature check, which is a barrier already.
Schedule barrier_schedule(const ScheduleRequest& request) {
  return request.is_small() ? doubling_barrier(request.rank, request.size) : Schedule();
}

}  // namespace antiphon
