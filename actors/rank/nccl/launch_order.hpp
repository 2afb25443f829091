#pragma once

#include "transport/peer_id.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

namespace antiphon {

/// One rank's view of an order of launches that all ranks share, across groups and keys (Skeen's
/// algorithm). Each member proposes a sequence number above any that it has seen, and the highest
/// proposal counts. A launch can go once its number is decided and no other's can be lower.
///
/// A proposal holds up all later launches, so it is made only when all members are known to be
/// there.
template <class Launch>
class LaunchOrder {
 public:
  /// No two ranks propose the same number.
  using Sequence = std::uint64_t;

  [[nodiscard]] Sequence propose(Launch launch, PeerName own_name) {
    const Sequence sequence = (++clock_ << short_name_bits) + short_name(own_name);
    entries_.try_emplace(sequence, Entry{launch, false});
    return sequence;
  }

  /// Returns false, and does nothing, if `agreed` cannot be the highest of the proposals.
  [[nodiscard]] bool decide(Sequence proposed, Sequence agreed) noexcept {
    if (agreed < proposed || (agreed != proposed && entries_.contains(agreed))) {
      return false;
    }
    auto node = entries_.extract(proposed);
    node.key() = agreed;
    node.mapped().is_decided = true;
    entries_.insert(std::move(node));
    clock_ = std::max(clock_, agreed >> short_name_bits);
    return true;
  }

  /// The launch has been submitted, or never will be.
  void remove(Sequence sequence) noexcept { entries_.erase(sequence); }

  /// The launch that can be submitted now, or else a default one.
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

  std::uint64_t clock_ = 0;
  std::map<Sequence, Entry> entries_;
};

}  // namespace antiphon
