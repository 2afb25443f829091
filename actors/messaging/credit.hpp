#pragma once

#include "actors/messaging/posted_receives.hpp"
#include "actors/routing/port.hpp"

#include <cstdint>
#include <set>
#include <vector>

namespace antiphon {

class Router;

/// The receiving side of flow control: gives each sender its credit back as its messages are
/// matched, and tells one that has none left what the posted receives are waiting for.
class Credit {
 public:
  Credit(Router& router, const PostedReceives& posted);

  /// An envelope of `source` that costs so much has come. Throws if it had no credit for that.
  void charge(int source, std::uint64_t cost) {
    Account& own = account(source);
    own.spent += cost;
    expect(own.spent <= own.announced + budget_, "it sent more messages than it had credit for");
  }
  /// An envelope of `source` that cost so much has left the backlog, or never entered it.
  void refund(int source, std::uint64_t cost) {
    Account& own = account(source);
    own.refunded += cost;
    if (own.refunded - own.announced > budget_ / 4 ||
        (own.refunded + budget_ >= own.needed && own.needed > 0)) {
      grant(source);
    }
  }
  /// `source` holds a message back until its limit is `needed`.
  void on_stalled(int source, std::uint64_t needed);
  /// `receive` found no message, and now waits.
  void on_posted(const ReceiveOperation& receive);
  /// An offer uses up the want that prompted it. Repeats what is still wanted.
  void on_offer_answered(int source, Context context, Tag tag);

 private:
  struct Account {
    std::uint64_t spent = 0;
    std::uint64_t refunded = 0;
    std::uint64_t announced = 0;  ///< `refunded`, as the sender knows it.
    std::uint64_t needed = 0;     ///< The limit at which it would go on, if it has stalled.
    std::size_t wants = 0;        ///< Sent since it stalled.
  };

  Account& account(int source) { return accounts_[static_cast<std::size_t>(source)]; }
  void grant(int source);
  void want(int source, Context context, TagFilter tag);

  Router& router_;
  const PostedReceives& posted_;
  std::uint64_t budget_;
  std::vector<Account> accounts_;
  std::set<int> stalled_;
};

}  // namespace antiphon
