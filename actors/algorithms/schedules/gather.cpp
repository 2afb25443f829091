#include "actors/algorithms/schedules/gather.hpp"

#include "actors/algorithms/schedules/tree.hpp"

namespace antiphon {
Schedule doubling_all_gather(int rank, int size, Space space) {
  Schedule steps{Step::local(Action::copy, {Space::input}, {space, rank})};
  for (const Round& round : doubling_rounds(rank, size)) {
    const Block own = block_of(rank, round.level, size);
    const Block sibling = sibling_of(rank, round.level, size);
    for (const int peer : round.to) {
      steps.push_back(Step::send(peer, {space, own.first}).spanning(own.size()));
    }
    steps.push_back(Step::receive(round.from, {space, sibling.first}).spanning(sibling.size()));
  }
  return steps;
}

Schedule relayed_all_gather(int rank, const Hosts& hosts) {
  const int size = hosts.size();
  // The rank from which `receiver` gets the block of `owner`.
  const auto source = [&](int owner, int receiver) {
    const std::vector<int>& home = hosts.of(owner);
    const std::vector<int>& host = hosts.of(receiver);
    const auto seat = std::ranges::find(home, owner) - home.begin() + (&home - hosts.all().data());
    const int relay = host[static_cast<std::size_t>(seat) % host.size()];
    return &home == &host || relay == receiver ? owner : relay;
  };

  Schedule steps;
  for (const int peer : pairwise_order(rank, size)) {
    if (source(rank, peer) == rank) {
      steps.push_back(Step::send(peer, {Space::input}));
    }
    if (source(peer, rank) == peer) {
      steps.push_back(Step::receive(peer, {Space::output, peer}));
    }
  }
  steps.push_back(Step::local(Action::copy, {Space::input}, {Space::output, rank}));
  for (int owner = 0; owner < size; ++owner) {
    for (const int neighbour : hosts.of(rank)) {
      if (owner != rank && source(owner, neighbour) == rank) {
        steps.push_back(Step::send(neighbour, {Space::output, owner}));
      }
    }
  }
  for (int owner = 0; owner < size; ++owner) {
    if (const int relay = source(owner, rank); relay != owner) {
      steps.push_back(Step::receive(relay, {Space::output, owner}));
    }
  }
  return steps;
}

Schedule direct_gather(int rank, int size, int root) {
  if (rank != root) {
    return {Step::send(root, {Space::input})};
  }
  Schedule steps{Step::local(Action::copy, {Space::input}, {Space::output, rank})};
  for (const int peer : pairwise_order(rank, size)) {
    steps.push_back(Step::receive(peer, {Space::output, peer}));
  }
  return steps;
}

}  // namespace antiphon
