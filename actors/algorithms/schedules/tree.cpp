#include "actors/algorithms/schedules/tree.hpp"

namespace antiphon {

std::vector<int> pairwise_order(int rank, int size) {
  std::vector<int> peers;
  for (int turn = 1; turn < (1 << tree_levels(size)); ++turn) {
    if ((rank ^ turn) < size) {
      peers.push_back(rank ^ turn);
    }
  }
  return peers;
}

std::vector<Round> doubling_rounds(int rank, int size) {
  std::vector<Round> rounds;
  for (unsigned level = 0; level < tree_levels(size); ++level) {
    const Subtree own = subtree_of(rank, level, size);
    const Subtree sibling = sibling_of(rank, level, size);
    if (sibling.size() == 0) {
      continue;
    }
    const int position = rank - own.first;
    Round round{.level = level, .to = {}, .from = doubling_source(rank, level, size)};
    for (int peer = sibling.first + position; peer < sibling.last; peer += own.size()) {
      round.to.push_back(peer);
    }
    rounds.push_back(std::move(round));
  }
  return rounds;
}

}  // namespace antiphon
