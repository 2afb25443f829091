#include "actors/algorithms/schedules/collectives.hpp"

#include <map>
#include <utility>

namespace antiphon {
namespace {

/// The destination ranks whose data from the subtree of `rank` at `level` is routed through `rank`.
std::vector<int> destinations_via(int rank, unsigned level, int size) {
  std::vector<int> destinations;
  for (int destination = 0; destination < size; ++destination) {
    int relay = destination;
    for (unsigned above = tree_levels(size); above-- > level;) {
      if (sibling_of(relay, above, size).contains(rank)) {
        relay = doubling_source(relay, above, size);
      }
    }
    if (relay == rank) {
      destinations.push_back(destination);
    }
  }
  return destinations;
}

/// Routes every block along the barrier's frames. The scratch space holds a row for each
/// destination, with a cell for each source rank of the subtree so far. A cell is as large as the
/// largest block, so a rank that forwards a block need not know its count.
class DoublingAllToAll {
 public:
  DoublingAllToAll(int rank, int size) : rank_(rank), size_(size), used_(size) {
    for (int destination = 0; destination < size; ++destination) {
      rows_[destination] = destination;
      steps_.push_back(Step::local(Action::copy, {Space::input, destination}, cell(destination)));
    }
  }

  void add(const Round& round) {
    const int width = subtree_of(rank_, round.level, size_).size();
    const int frame_start = used_;
    for (const int peer : round.to) {
      used_ = frame_start;
      for (const int destination : destinations_via(peer, round.level + 1, size_)) {
        append(rows_.at(destination), width);
      }
      steps_.push_back(Step::send(peer, cell(frame_start)).spanning(used_ - frame_start));
    }

    const std::vector<int> destinations = destinations_via(rank_, round.level + 1, size_);
    const int their_width = sibling_of(rank_, round.level, size_).size();
    used_ = frame_start + (static_cast<int>(destinations.size()) * their_width);
    steps_.push_back(Step::receive(round.from, cell(frame_start)).spanning(used_ - frame_start));
    for (int theirs = frame_start; const int destination : destinations) {
      const int ours = std::exchange(rows_.at(destination), used_);
      if (round.from < rank_) {
        append(theirs, their_width);
        append(ours, width);
      } else {
        append(ours, width);
        append(theirs, their_width);
      }
      theirs += their_width;
    }
  }

  Schedule take() {
    for (int source = 0; source < size_; ++source) {
      const Place block{Space::output, source};
      steps_.push_back(
          Step::local(Action::copy, cell(rows_.at(rank_) + source), block).sized_as(block));
    }
    return std::move(steps_);
  }

 private:
  static Place cell(int index) noexcept { return {Space::scratch, index}; }

  void append(int first, int cells) {
    steps_.push_back(Step::local(Action::copy, cell(first), cell(used_)).spanning(cells));
    used_ += cells;
  }

  int rank_;
  int size_;
  int used_;                 ///< The number of cells in use.
  std::map<int, int> rows_;  ///< The first cell of each destination's row.
  Schedule steps_;
};

}  // namespace

/// Small: `DoublingAllToAll`.
/// Large: each rank exchanges blocks with every other rank in turn. It sends a block before it
/// receives into that block, so the input and the output may be the same buffer.
Schedule all_to_all_schedule(const ScheduleRequest& request) {
  const int rank = request.rank;
  if (request.is_small()) {
    DoublingAllToAll builder(rank, request.size);
    for (const Round& round : doubling_rounds(rank, request.size)) {
      builder.add(round);
    }
    return builder.take();
  }
  Schedule steps;
  for (const int peer : pairwise_order(rank, request.size)) {
    steps.push_back(Step::send(peer, {Space::input, peer}));
    steps.push_back(Step::receive(peer, {Space::output, peer}));
  }
  steps.push_back(Step::local(Action::copy, {Space::input, rank}, {Space::output, rank}));
  return steps;
}

}  // namespace antiphon
