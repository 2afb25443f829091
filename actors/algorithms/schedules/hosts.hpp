#pragma once

#include <span>
#include <vector>

namespace antiphon {

/// Which ranks of a group share a host.
class Hosts {
 public:
  /// `labels` has a number for each rank, equal for the ranks of one host.
  explicit Hosts(std::span<const int> labels);

  /// The number of ranks.
  [[nodiscard]] int size() const noexcept { return static_cast<int>(index_.size()); }
  /// The ranks of each host, in ascending order.
  [[nodiscard]] const std::vector<std::vector<int>>& all() const noexcept { return members_; }
  /// The ranks of `rank`'s host.
  [[nodiscard]] const std::vector<int>& of(int rank) const noexcept {
    return members_[index_[static_cast<std::size_t>(rank)]];
  }

  /// Whether the ranks of each host form one subtree of the pairwise tree. A reduction then
  /// combines the ranks of a host before it combines hosts.
  [[nodiscard]] bool are_subtrees() const noexcept;

 private:
  std::vector<std::size_t> index_;  ///< For each rank, the index of its host in `members_`.
  std::vector<std::vector<int>> members_;
};

}  // namespace antiphon
