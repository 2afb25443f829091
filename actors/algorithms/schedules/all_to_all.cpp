#include "actors/algorithms/schedules/collectives.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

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

/// Routes every block along the barrier's frames. A frame is packed and received in the scratch
/// space, where a block has a *cell*. A cell is as large as the largest block, so a rank that
/// forwards a block need not know its count.
class DoublingAllToAll {
 public:
  DoublingAllToAll(int rank, int size) : rank_(rank), size_(size) {
    for (int destination = 0; destination < size; ++destination) {
      blocks_[destination] = {{Space::input, destination}};
    }
  }

  void add(const Round& round) {
    for (const int peer : round.to) {
      int cells = 0;
      for (const int destination : destinations_via(peer, round.level + 1, size_)) {
        for (const Place block : blocks_.at(destination)) {
          steps_.push_back(Step::local(Action::copy, block, cell(used_ + cells++)));
        }
      }
      steps_.push_back(Step::send(peer, cell(used_)).spanning(cells));
    }

    const int frame_start = used_;
    const int their_sources = sibling_of(rank_, round.level, size_).size();
    for (const int destination : destinations_via(rank_, round.level + 1, size_)) {
      std::vector<Place> theirs;
      std::generate_n(std::back_inserter(theirs), their_sources, [this] { return cell(used_++); });
      std::vector<Place>& blocks = blocks_.at(destination);
      blocks.insert(round.from < rank_ ? blocks.begin() : blocks.end(), theirs.begin(),
                    theirs.end());
    }
    steps_.push_back(Step::receive(round.from, cell(frame_start)).spanning(used_ - frame_start));
  }

  Schedule take() {
    for (int source = 0; const Place block : blocks_.at(rank_)) {
      const Place output{Space::output, source++};
      steps_.push_back(Step::local(Action::copy, block, output).sized_as(output));
    }
    return std::move(steps_);
  }

 private:
  static Place cell(int index) noexcept { return {Space::scratch, index}; }

  int rank_;
  int size_;
  int used_ = 0;  ///< The number of cells that hold received blocks.
  /// For each destination, where its blocks from the subtree so far are, in the order of their
  /// sources.
  std::map<int, std::vector<Place>> blocks_;
  Schedule steps_;
};

}  // namespace

/// Small: `DoublingAllToAll`.
/// Large: each rank exchanges blocks with every other rank in turn. It sends a block before it
/// receives into that block, so the input and the output may be the same buffer. Between two ranks
/// those are the signature check's frames, so this serves for small blocks too.
Schedule all_to_all_schedule(const ScheduleRequest& request) {
  const int rank = request.rank;
  if (request.is_small() && request.size > 2) {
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
  insert_after_first_sends(steps,
                           Step::local(Action::copy, {Space::input, rank}, {Space::output, rank}));
  return steps;
}

}  // namespace antiphon
