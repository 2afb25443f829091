#include "actors/algorithms/schedules/hosts.hpp"

#include "actors/algorithms/schedules/tree.hpp"

#include <algorithm>
#include <map>

namespace antiphon {

Hosts::Hosts(std::span<const int> labels) {
  std::map<int, std::size_t> known;
  for (int rank = 0; const int label : labels) {
    const auto [entry, is_new] = known.try_emplace(label, members_.size());
    if (is_new) {
      members_.emplace_back();
    }
    index_.push_back(entry->second);
    members_[entry->second].push_back(rank++);
  }
}

bool Hosts::are_subtrees() const noexcept {
  return std::ranges::all_of(members_, [this](const std::vector<int>& ranks) {
    const auto count = static_cast<int>(ranks.size());
    const Subtree block = subtree_of(ranks.front(), tree_levels(count), size());
    return block.size() == count && block.contains(ranks.back());
  });
}

}  // namespace antiphon
