#pragma once

#include "actors/rank/matching/posted_receives.hpp"
#include "actors/rank/rank_state.hpp"

#include <cstddef>
#include <cstdint>
#include <set>

namespace antiphon {

/// The receiver's side of flow control. It returns each sender's credit as its messages are
/// matched, and tells a sender that has run out which patterns the posted receives want.
class Credit {
 public:
  Credit(RankState& state, const PostedReceives& posted) noexcept
      : peers_(state.peers), posted_(posted), budget_(state.settings.backlog_bytes) {}

  /// An envelope of `source` has arrived. Throws if `source` had no credit for it.
  void charge(PeerId source, std::uint64_t cost) {
    Account& own = account(source);
    own.spent += cost;
    expect(own.spent <= own.announced + budget_, "it sent more messages than it had credit for");
  }

  /// An envelope of `source` has left the unexpected queue, or never entered it.
  void refund(PeerId source, std::uint64_t cost) {
    Account& own = account(source);
    own.refunded += cost;
    if (own.refunded - own.announced > budget_ / 4 ||
        (own.needed > 0 && own.refunded + budget_ >= own.needed)) {
      grant(source);
    }
  }

  /// `source` holds a message back until its credit limit is `needed`.
  [[gnu::noinline]] void on_out_of_credit(PeerId source, std::uint64_t needed);
  /// `receive` has found no message, and now waits.
  void on_posted(const ReceiveOperation& receive) {
    if (!out_of_credit_.empty()) {
      send_wants(receive);
    }
  }
  /// An offer uses up the want that prompted it. This repeats the wants that still hold.
  [[gnu::noinline]] void on_offer_answered(PeerId source, Context context, Tag tag);

  void forget(PeerId source) noexcept {
    accounts_.extract(source);
    out_of_credit_.erase(source);
  }

 private:
  struct Account {
    std::uint64_t spent = 0;
    std::uint64_t refunded = 0;
    std::uint64_t announced = 0;  ///< `refunded`, as the sender knows it.
    std::uint64_t needed = 0;     ///< The limit that the sender waits for, or 0.
    std::size_t wants = 0;        ///< How many have been sent since it ran out.
  };

  Account& account(PeerId source) {
    Account* const found = accounts_.find(source);
    return found != nullptr ? *found : accounts_.add(source);
  }
  [[gnu::noinline]] void grant(PeerId source);
  [[gnu::noinline]] void send_wants(const ReceiveOperation& receive);
  /// The patterns of the posted receives that could take a message of `source`.
  [[nodiscard]] std::vector<Pattern> patterns_for(PeerId source) const;
  void send_want(PeerId source, Context context, TagFilter tag);

  PeerTable& peers_;
  const PostedReceives& posted_;
  std::uint64_t budget_;
  PeerMap<Account> accounts_;
  std::set<PeerId> out_of_credit_;
};

}  // namespace antiphon
