#pragma once

#include <antiphon/error.hpp>

#include "actors/algorithms/schedules/schedule_key.hpp"
#include "actors/departure.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace antiphon {

/// Who hears some news. Neighbours are those whom a rank sends its votes, and they pass it on.
enum class Tell : std::uint8_t { nobody, neighbours, everybody };

/// A schedule, with the blocks of scratch memory that it needs.
struct CachedSchedule {
  Schedule steps;
  int partial_blocks = 0;
  int spare_blocks = 0;
};

namespace detail {

/// The members of a group. A *rank* is a place in it; a *peer* is a rank of the world, by which
/// links go. Handles and operations share it, and nothing else keeps it.
class Members {
 public:
  /// `hosts` has a number for each peer, equal for those of one host. `own_peer` is among `peers`,
  /// of which the world has no list.
  Members(int own_peer, std::shared_ptr<const std::vector<int>> hosts, std::vector<int> peers = {},
          std::vector<int> aliases = {});
  [[nodiscard]] std::shared_ptr<const Members> with_members(std::vector<int> peers,
                                                            std::vector<int> aliases = {}) const {
    return std::make_shared<Members>(peer(rank_), hosts_, std::move(peers), std::move(aliases));
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] int peer(int rank) const noexcept {
    return peers_.empty() ? rank : peers_[static_cast<std::size_t>(rank)];
  }
  /// `no_rank` unless `peer` is a member.
  [[nodiscard]] int rank_of(int peer) const noexcept {
    return peers_.empty() ? peer : search(peer);
  }
  [[nodiscard]] bool contains(int peer) const noexcept { return rank_of(peer) >= 0; }
  /// What errors call `rank`. Those who meet to make a subgroup go by their ranks in its parent.
  [[nodiscard]] int alias(int rank) const noexcept {
    return rank >= 0 && rank < std::ssize(aliases_) ? aliases_[static_cast<std::size_t>(rank)]
                                                    : rank;
  }
  /// Empty for the world.
  [[nodiscard]] std::span<const int> peers() const noexcept { return peers_; }
  [[nodiscard]] bool shares_host_with(int other_peer) const noexcept {
    return (*hosts_)[static_cast<std::size_t>(other_peer)] ==
           (*hosts_)[static_cast<std::size_t>(peer(rank_))];
  }
  [[nodiscard]] int host_count() const noexcept { return host_count_; }
  [[nodiscard]] bool hosts_follow_the_tree() const noexcept { return hosts_follow_the_tree_; }

  /// The failure of an operation of this group that needed `peer`.
  [[nodiscard]] Error error_for(int peer, const Departure& departure) const;

  // For the holder of the loop.
  /// It lives as long as the team.
  [[nodiscard]] const CachedSchedule& script(const ScheduleKey& key) const;
  /// The barrier's steps, which every collective's agreement follows.
  [[nodiscard]] const Schedule& agreement_pattern() const;
  /// Calls `tell` with the peer of each of those other members.
  template <class Action>
  void for_each_peer(Tell whom, Action tell) const {
    for (int rank = 0; whom == Tell::everybody && rank < size_; ++rank) {
      if (rank != rank_) {
        tell(peer(rank));
      }
    }
    for (const Step& step : agreement_pattern()) {
      if (whom == Tell::neighbours && step.sends()) {
        tell(peer(step.peer));
      }
    }
  }
  /// Numbers the group's collectives from 1, for errors.
  [[nodiscard]] std::uint64_t next_number() const noexcept { return ++issued_; }

 private:
  [[nodiscard]] int search(int peer) const noexcept;
  [[nodiscard]] std::vector<int> hosts_by_rank() const;

  int rank_ = 0;
  int size_;
  std::shared_ptr<const std::vector<int>> hosts_;
  int host_count_ = 1;
  bool hosts_follow_the_tree_ = true;
  std::vector<int> peers_;
  std::vector<int> aliases_;
  std::vector<std::pair<int, int>> ranks_by_peer_;

  mutable std::map<ScheduleKey, CachedSchedule>
      scripts_;  ///< A few for each flow, and for each root.
  mutable const Schedule* agreement_pattern_ = nullptr;
  mutable std::uint64_t issued_ = 0;
};

}  // namespace detail

using detail::Members;

}  // namespace antiphon
