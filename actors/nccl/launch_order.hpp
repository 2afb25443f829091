#pragma once

#include "runtime/system/settings.hpp"

#include <algorithm>
#include <cstdint>
#include <map>

namespace antiphon {

/// One rank's view of an order of launches that all ranks share, whatever their groups and keys
/// (Skeen's algorithm). Each member proposes a stamp that is later than any it has seen, and the
/// latest counts. So a launch can go once it has its stamp and no other's could be earlier.
///
/// A proposal holds up all later launches. It is made only when all members are known to be there.
template <class Launch>
class LaunchOrder {
 public:
  /// No two ranks propose the same.
  using Stamp = std::uint64_t;

  explicit LaunchOrder(int own_peer) noexcept : own_peer_(static_cast<Stamp>(own_peer)) {}

  [[nodiscard]] Stamp propose(Launch launch) {
    const Stamp stamp = (++clock_ * max_ranks) + own_peer_;
    entries_.try_emplace(stamp, Entry{launch, false});
    return stamp;
  }

  /// Returns false, and does nothing, if `agreed` cannot be the latest of the proposals.
  [[nodiscard]] bool decide(Stamp proposed, Stamp agreed) noexcept {
    if (agreed < proposed || (agreed != proposed && entries_.contains(agreed))) {
      return false;
    }
    auto node = entries_.extract(proposed);
    node.key() = agreed;
    node.mapped().is_decided = true;
    entries_.insert(std::move(node));
    clock_ = std::max(clock_, agreed / max_ranks);
    return true;
  }

  /// It has gone, or will not go.
  void remove(Stamp stamp) noexcept { entries_.erase(stamp); }

  /// The launch that can go, or else an empty one.
  [[nodiscard]] Launch next() const noexcept {
    return !entries_.empty() && entries_.begin()->second.is_decided
               ? entries_.begin()->second.launch
               : Launch();
  }

 private:
  struct Entry {
    Launch launch;
    bool is_decided;
  };

  Stamp own_peer_;
  std::uint64_t clock_ = 0;
  std::map<Stamp, Entry> entries_;
};

}  // namespace antiphon
