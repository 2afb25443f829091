#include "actors/operations/members.hpp"

#include "actors/algorithms/schedules/hosts.hpp"
#include "actors/protocol/codec.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace antiphon::detail {
namespace {

int blocks_used(const Schedule& steps, Space space) {
  int blocks = 0;
  for (const Step& step : steps) {
    for (const Place place : {step.from, step.to}) {
      blocks = std::max(blocks, place.space == space ? place.block + step.blocks : 0);
    }
  }
  return blocks;
}

}  // namespace

Members::Members(PeerId own_peer, std::shared_ptr<const std::vector<int>> hosts,
                 std::vector<PeerId> peers, JoinedPeers joined, std::vector<int> display_ranks)
    : size_(static_cast<int>(hosts->size())),
      hosts_(std::move(hosts)),
      peers_(std::move(peers)),
      joined_(std::move(joined)),
      display_ranks_(std::move(display_ranks)) {
  for (int rank = 0; const PeerId member : peers_) {
    ranks_by_peer_.emplace_back(member, rank++);
  }
  std::ranges::sort(ranks_by_peer_);
  rank_ = rank_of(own_peer);
  const Hosts layout(*hosts_);
  host_count_ = static_cast<int>(layout.all().size());
  hosts_follow_the_tree_ = layout.are_subtrees();
}

int Members::search(PeerId peer) const noexcept {
  const auto found = std::ranges::lower_bound(ranks_by_peer_, std::pair(peer, 0));
  return found != ranks_by_peer_.end() && found->first == peer ? found->second : no_rank;
}

std::shared_ptr<Members> Members::with_peers(std::vector<PeerId> peers,
                                             std::vector<int> display_ranks) const {
  std::shared_ptr<const std::vector<int>> hosts = hosts_;
  if (!peers.empty()) {
    std::vector<int> chosen(peers.size());
    std::ranges::transform(peers, chosen.begin(),
                           [this](PeerId id) { return host_of(rank_of(id)); });
    hosts = std::make_shared<std::vector<int>>(std::move(chosen));
  }
  auto members = std::make_shared<Members>(peer(rank_), std::move(hosts), std::move(peers), joined_,
                                           std::move(display_ranks));
  std::erase_if(members->joined_, [&](const auto& each) { return !members->contains(each->id); });
  members->max_size_ = max_size_;
  return members;
}

PeerId Members::peer_of_display_rank(int number) const noexcept {
  const auto found = std::ranges::find(display_ranks_, number);
  return peer(found != display_ranks_.end() ? static_cast<int>(found - display_ranks_.begin())
                                            : number);
}

std::string Members::describe(PeerId peer) const {
  const int rank = display_rank(rank_of(peer));
  return rank == peer || !joined_.empty()
             ? fmt::format("rank {}", rank)
             : fmt::format("rank {} (rank {} of the world)", rank, peer);
}

Error Members::error_for_others(const Error& error) const {
  const int rank = own_display_rank();
  switch (error.code()) {
    case ErrorCode::shutdown:
      return failure(ErrorCode::peer_left, describe(peer(rank_)) + " has shut down", {rank});
    case ErrorCode::excluded:
      // To the others it is this rank that has been lost, and not the rank that evicted it.
      return failure(ErrorCode::peer_lost, error.reason(), {rank});
    default:
      return error.ranks().empty()
                 ? failure(error.code(),
                           fmt::format("at {}: {}", describe(peer(rank_)), error.reason()), {rank})
                 : error;
  }
}

const CachedSchedule& Members::find_schedule(const ScheduleKey& key) const {
  auto found = schedules_.find(key);
  if (found == schedules_.end()) {
    CachedSchedule made{make_schedule(key, rank_, *hosts_)};
    made.partial_blocks = blocks_used(made.steps, Space::partial);
    made.spare_blocks = blocks_used(made.steps, Space::scratch);
    found = schedules_.emplace(key, std::move(made)).first;
  }
  last_schedule_ = &*found;
  return found->second;
}

}  // namespace antiphon::detail
