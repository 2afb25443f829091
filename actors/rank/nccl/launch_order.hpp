#pragma once

#include "transport/peer_id.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace antiphon {

/// One rank's view of an order of launches that all ranks share, across groups and keys (Skeen's
/// algorithm). Each member proposes a sequence number above any that it has seen, and the highest
/// proposal counts. A launch can go once its number is decided and no other's can be lower.
///
/// So a launch that waits for a late member holds up the launches behind it. That member can
/// promise a higher proposal, which moves the launch back.
///
/// A launch is named by this rank's proposal. No two ranks propose the same number.
class LaunchOrder {
 public:
  using Sequence = std::uint64_t;

  [[nodiscard]] Sequence propose(PeerName own_name) {
    const Sequence proposal = (++clock_ << short_name_bits) + short_name(own_name);
    entries_.try_emplace(proposal, Entry{proposal, false});
    order_.emplace(proposal, proposal);
    return proposal;
  }

  /// All later proposals of this rank will be above `sequence`.
  void promise_above(Sequence sequence) noexcept {
    clock_ = std::max(clock_, sequence >> short_name_bits);
  }

  /// A member has promised to propose a number above `sequence` for the launch `proposal`.
  void move_after(Sequence proposal, Sequence sequence) {
    if (const Entry& entry = entries_.at(proposal); !entry.is_decided && entry.least <= sequence) {
      move(proposal, sequence + 1);
    }
  }

  /// `highest` is the highest of the members' proposals.
  void decide(Sequence proposal, Sequence highest) {
    move(proposal, highest);
    entries_.at(proposal).is_decided = true;
    ++decided_;
    last_decided_ = std::max(last_decided_, highest);
    promise_above(highest);
  }

  /// The launch has been submitted, or never will be.
  void remove(Sequence proposal) noexcept {
    if (const auto entry = entries_.extract(proposal)) {
      order_.erase({entry.mapped().least, proposal});
      decided_ -= entry.mapped().is_decided ? 1U : 0U;
    }
  }

  /// The launch that can be submitted now.
  [[nodiscard]] std::optional<Sequence> next() const {
    return decided_ > 0 && entries_.at(first()).is_decided ? std::optional(first()) : std::nullopt;
  }
  /// The first launch, if it is undecided and blocks a decided one.
  [[nodiscard]] std::optional<Sequence> blocker() const {
    return decided_ > 0 && !entries_.at(first()).is_decided ? std::optional(first()) : std::nullopt;
  }
  /// A launch that moves after this number holds up none of those decided so far.
  [[nodiscard]] Sequence last_decided() const noexcept { return last_decided_; }

 private:
  struct Entry {
    Sequence least;  ///< The least number that the launch can get.
    bool is_decided;
  };

  [[nodiscard]] Sequence first() const noexcept { return order_.begin()->second; }

  void move(Sequence proposal, Sequence least) {
    auto node = order_.extract({std::exchange(entries_.at(proposal).least, least), proposal});
    node.value().first = least;
    order_.insert(std::move(node));
  }

  std::uint64_t clock_ = 0;
  Sequence last_decided_ = 0;
  std::size_t decided_ = 0;
  std::map<Sequence, Entry> entries_;
  std::set<std::pair<Sequence, Sequence>> order_;  ///< Each entry's `least`, and its proposal.
};

}  // namespace antiphon
