#include "actors/algorithms/schedules/collectives.hpp"

namespace antiphon {
namespace {

/// Each block goes from its owner to the other ranks of the owner's host, and to one relay on every
/// other host, which forwards the block within that host. The ranks of a host take turns as relays.
Schedule relayed_all_gather(int rank, const Hosts& hosts) {
  const int size = hosts.size();
  // The rank from which `receiver` gets the block of `owner`.
  const auto source = [&](int owner, int receiver) {
    const std::vector<int>& owner_host = hosts.of(owner);
    const std::vector<int>& host = hosts.of(receiver);
    const auto turn = std::ranges::find(owner_host, owner) - owner_host.begin() +
                      (&owner_host - hosts.all().data());
    const int relay = host[static_cast<std::size_t>(turn) % host.size()];
    return &owner_host == &host || relay == receiver ? owner : relay;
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
  insert_after_first_sends(steps, Step::local(Action::copy, {Space::input}, {Space::output, rank}));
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

}  // namespace

// At each level, sibling subtrees exchange all the blocks that they have so far.
Schedule doubling_all_gather(const ScheduleRequest& request, Space space) {
  const int rank = request.rank;
  Schedule steps;
  for (const Round& round : doubling_rounds(rank, request.size)) {
    const Subtree own = subtree_of(rank, round.level, request.size);
    const Subtree sibling = sibling_of(rank, round.level, request.size);
    for (const int peer : round.to) {
      const Place from = own.size() == 1 ? Place{Space::input} : Place{space, own.first};
      steps.push_back(Step::send(peer, from).spanning(own.size()));
    }
    steps.push_back(Step::receive(round.from, {space, sibling.first}).spanning(sibling.size()));
  }
  insert_after_first_sends(steps, Step::local(Action::copy, {Space::input}, {space, rank}));
  return steps;
}

Schedule all_gather_schedule(const ScheduleRequest& request) {
  return request.is_small() ? doubling_all_gather(request, Space::output)
                            : relayed_all_gather(request.rank, Hosts(request.hosts));
}

/// Small: an all-gather, whose result only the root keeps.
/// Large: each rank sends its block to the root.
Schedule gather_schedule(const ScheduleRequest& request) {
  const int rank = request.rank;
  if (request.is_small()) {
    return doubling_all_gather(request, rank == request.root ? Space::output : Space::scratch);
  }
  if (rank != request.root) {
    return {Step::send(request.root, {Space::input})};
  }
  Schedule steps{Step::local(Action::copy, {Space::input}, {Space::output, rank})};
  for (const int peer : pairwise_order(rank, request.size)) {
    steps.push_back(Step::receive(peer, {Space::output, peer}));
  }
  return steps;
}

}  // namespace antiphon
