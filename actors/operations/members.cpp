#include "actors/operations/members.hpp"

#include <antiphon/envelope.hpp>

#include "actors/algorithms/schedules/hosts.hpp"

#include <fmt/core.h>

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

Members::Members(int own_peer, std::shared_ptr<const std::vector<int>> hosts,
                 std::vector<int> peers, std::vector<int> aliases)
    : size_(static_cast<int>(peers.empty() ? hosts->size() : peers.size())),
      hosts_(std::move(hosts)),
      peers_(std::move(peers)),
      aliases_(std::move(aliases)) {
  for (int rank = 0; const int member : peers_) {
    ranks_by_peer_.emplace_back(member, rank++);
  }
  std::ranges::sort(ranks_by_peer_);
  rank_ = rank_of(own_peer);
  const Hosts layout(hosts_by_rank());
  host_count_ = static_cast<int>(layout.all().size());
  hosts_follow_the_tree_ = layout.follow_the_tree();
}

int Members::search(int peer) const noexcept {
  const auto found = std::ranges::lower_bound(ranks_by_peer_, std::pair(peer, 0));
  return found != ranks_by_peer_.end() && found->first == peer ? found->second : no_rank;
}

std::vector<int> Members::hosts_by_rank() const {
  std::vector<int> hosts(static_cast<std::size_t>(size_));
  for (int rank = 0; int& host : hosts) {
    host = (*hosts_)[static_cast<std::size_t>(peer(rank++))];
  }
  return hosts;
}

Error Members::error_for(int peer, const Departure& departure) const {
  if (departure.code == ErrorCode::shutdown) {
    return {departure.code, "", departure.what_happened};
  }
  const int rank = alias(rank_of(peer));
  return {departure.code,
          "",
          fmt::format("rank {}{} {}", rank,
                      rank == peer ? "" : fmt::format(" (rank {} of the world)", peer),
                      departure.what_happened),
          {rank}};
}

const CachedSchedule& Members::script(const ScheduleKey& key) const {
  if (const auto found = scripts_.find(key); found != scripts_.end()) {
    return found->second;
  }
  CachedSchedule script{make_schedule(key, rank_, hosts_by_rank())};
  script.partial_blocks = blocks_used(script.steps, Space::partial);
  script.spare_blocks = blocks_used(script.steps, Space::spare);
  return scripts_.emplace(key, std::move(script)).first->second;
}

const Schedule& Members::agreement_pattern() const {
  if (agreement_pattern_ == nullptr) {
    agreement_pattern_ = &script({.kind = CollectiveKind::barrier}).steps;
  }
  return *agreement_pattern_;
}

}  // namespace antiphon::detail
