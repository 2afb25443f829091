#pragma once

#include <antiphon/envelope.hpp>
#include <antiphon/error.hpp>

#include "actors/algorithms/plan.hpp"
#include "runtime/system/settings.hpp"
#include "transport/peer_id.hpp"

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon {

/// Which members of a group are told something. A rank's *neighbours* are the members to which it
/// sends in a signature check, and they pass the news on.
enum class Audience : std::uint8_t { nobody, neighbours, all };

/// A peer that was not launched with this rank. Every group that has the peer shares this object.
/// Once the peer has gone and no group has it, the rank forgets the peer and frees its link.
struct JoinedPeer {
  PeerId id = 0;
  std::string_view transport;
};

namespace detail {

/// The members of a group: the peer that has each rank.
class Members : public std::enable_shared_from_this<Members> {
 public:
  using JoinedPeers = std::vector<std::shared_ptr<const JoinedPeer>>;

  /// `hosts` has a number for each rank, which is equal for the ranks of one host. `peers` includes
  /// `own_peer`. It is empty for the world, whose ranks are their peer ids.
  Members(PeerId own_peer, std::shared_ptr<const std::vector<int>> hosts,
          std::vector<PeerId> peers = {}, JoinedPeers joined = {},
          std::vector<int> display_ranks = {});

  /// A group of some of these members, which include this process.
  [[nodiscard]] std::shared_ptr<Members> with_peers(std::vector<PeerId> peers,
                                                    std::vector<int> display_ranks = {}) const;

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] PeerId peer(int rank) const noexcept {
    return peers_.empty() ? rank : peers_[static_cast<std::size_t>(rank)];
  }
  /// `no_rank` unless `peer` is a member.
  [[nodiscard]] int rank_of(PeerId peer) const noexcept {
    return peers_.empty() && peer < size_ ? peer : search(peer);
  }
  [[nodiscard]] bool contains(PeerId peer) const noexcept { return rank_of(peer) >= 0; }
  /// Empty for the world.
  [[nodiscard]] std::span<const PeerId> peers() const noexcept { return peers_; }

  [[nodiscard]] const JoinedPeers& joined_peers() const noexcept { return joined_; }

  /// The size up to which `agree` reports waiting newcomers: the `max_size` of the last `regroup`.
  [[nodiscard]] int max_size() const noexcept { return max_size_; }
  void set_max_size(int size) noexcept { max_size_ = size; }

  [[nodiscard]] int host_of(int rank) const noexcept {
    return (*hosts_)[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] int host_count() const noexcept { return host_count_; }
  [[nodiscard]] bool hosts_are_subtrees() const noexcept { return hosts_follow_the_tree_; }

  /// The number by which errors call `rank`. The members of a `subgroup` that is still being made
  /// are called by their ranks in its parent.
  [[nodiscard]] int display_rank(int rank) const noexcept {
    return rank >= 0 && rank < std::ssize(display_ranks_)
               ? display_ranks_[static_cast<std::size_t>(rank)]
               : rank;
  }
  [[nodiscard]] int own_display_rank() const noexcept { return display_rank(rank_); }
  /// The inverse of `display_rank`, followed by `peer`.
  [[nodiscard]] PeerId peer_of_display_rank(int number) const noexcept;
  /// "rank 1", or "rank 1 (rank 5 of the world)" if the two differ and all members are in the
  /// world.
  [[nodiscard]] std::string describe(PeerId peer) const;
  /// This rank's own `error`, as it is sent to the other members: it names this rank.
  [[nodiscard]] Error error_for_others(const Error& error) const;

  // These are for the actors on the loop alone, since they change caches and counters.

  /// It lives as long as this object.
  [[nodiscard]] const CachedSchedule& schedule(const ScheduleKey& key) const {
    return last_schedule_ != nullptr && last_schedule_->first == key ? last_schedule_->second
                                                                     : find_schedule(key);
  }
  /// The barrier's schedule, which every signature check follows.
  [[nodiscard]] const Schedule& barrier_pattern() const {
    if (barrier_pattern_ == nullptr) {
      barrier_pattern_ = &schedule({.kind = CollectiveKind::barrier}).steps;
    }
    return *barrier_pattern_;
  }
  /// Calls `visit` with the peer id of each other member in `audience`.
  template <class Visit>
  void for_each_peer(Audience audience, Visit visit) const {
    for (int rank = 0; audience == Audience::all && rank < size_; ++rank) {
      if (rank != rank_) {
        visit(peer(rank));
      }
    }
    for (const Step& step : barrier_pattern()) {
      if (audience == Audience::neighbours && step.sends()) {
        visit(peer(step.peer));
      }
    }
  }
  /// Numbers the group's collectives from 1, for errors and records.
  [[nodiscard]] std::uint64_t next_collective_number() const noexcept { return ++collectives_; }

 private:
  [[nodiscard]] int search(PeerId peer) const noexcept;
  [[nodiscard]] const CachedSchedule& find_schedule(const ScheduleKey& key) const;

  int rank_ = 0;
  int size_;
  std::shared_ptr<const std::vector<int>> hosts_;
  int host_count_ = 1;
  bool hosts_follow_the_tree_ = true;
  std::vector<PeerId> peers_;
  JoinedPeers joined_;
  int max_size_ = max_grown_ranks;
  std::vector<int> display_ranks_;
  std::vector<std::pair<PeerId, int>> ranks_by_peer_;

  /// A few for each kind of collective, and for each root.
  mutable std::map<ScheduleKey, CachedSchedule> schedules_;
  mutable const std::pair<const ScheduleKey, CachedSchedule>* last_schedule_ = nullptr;
  mutable const Schedule* barrier_pattern_ = nullptr;
  mutable std::uint64_t collectives_ = 0;
};

}  // namespace detail

using detail::Members;

}  // namespace antiphon
