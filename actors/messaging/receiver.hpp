#pragma once

#include "actors/ledger.hpp"
#include "actors/messaging/backlog.hpp"
#include "actors/messaging/credit.hpp"
#include "actors/messaging/deliveries.hpp"
#include "actors/messaging/envelopes.hpp"
#include "actors/messaging/landing.hpp"
#include "actors/messaging/posted_receives.hpp"
#include "actors/messaging/sender.hpp"
#include "actors/messaging/unmatched.hpp"
#include "actors/recovery/revocations.hpp"
#include "actors/routing/job.hpp"
#include "transport/stored_frame.hpp"

#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace antiphon {

/// Matches arriving messages with posted receives, whichever comes first.
class Receiver {
 public:
  using Receive = std::shared_ptr<ReceiveOperation>;

  /// `to_self` has the sends of this rank to itself.
  Receiver(Router& router, Ledger& ledger, Launches& launches, const Sender& to_self,
           const Revocations& revocations);

  void post(const Receive& receive);
  void interrupt(ReceiveOperation& receive, const Interruption& why);

  /// Makes a message unmatched again, in its old place.
  void take_back(ReturnedLetter& letter);

  /// Whether a harvest has a message and room for more. It must soon be brought in.
  [[nodiscard]] bool is_harvesting() const noexcept { return !ripening_.empty(); }
  /// Grows with each letter that such a harvest takes, and is never 0 then.
  [[nodiscard]] std::uint64_t harvested() const noexcept { return harvested_; }
  void bring_in_harvests() {
    while (is_harvesting()) {
      bring_in(Receive(ripening_.back()));
    }
  }

  void on_envelope(int source, const Frame& frame);
  void on_postcards(int source, const Frame& frame);
  /// Counts the envelopes that have come.
  [[nodiscard]] std::uint64_t arrivals() const noexcept { return arrivals_; }
  void on_withdraw(int source, std::uint32_t id);
  void on_stalled(int source, std::uint64_t needed) { credit_.on_stalled(source, needed); }

  /// `source` will send nothing more. Its letters can still be received.
  void on_silence(int source);
  /// Once all other ranks are silent, an any-source receive waits only for what this rank has
  /// already sent itself. To be called when that may have become less.
  void review_own_messages() {
    if (awaits_own_messages_) {
      fail_hopeless();
    }
  }
  /// Gives back the credit of the messages that nobody can receive any more.
  void drop_revoked_messages();

  /// Fails the receives that have no message yet, and keeps no message from now on.
  void close(const Error& error);
  /// Whether no transfer from `source` is under way.
  [[nodiscard]] bool idle(int source) const { return !deliveries_.has_any_from(source); }

 private:
  /// What became of a message that was given to a receive.
  enum class Match : std::uint8_t {
    copied,               ///< The data is there, and the caller answers the receive.
    answered_or_pending,  ///< The receive has been answered, or will be.
    rejected,  ///< A stream cannot allocate it. Its send has failed, and the receive needs another.
  };

  void arrive(const Label& label, const Frame& frame, std::uint64_t cost);
  /// Returns false if the envelope has to wait for a receive.
  [[nodiscard]] bool dispose_of(const Label& label, const Frame& frame);
  void keep(const Label& label, Unmatched unmatched);
  /// Takes a shortcut for the postcards in `data`, if a harvest has just taken one like them.
  /// Returns how many have gone that way.
  [[nodiscard]] std::size_t reap_in_place(const Label& first, const Shape& shape, Bytes data);
  [[nodiscard]] Receive first_taker(const Label& label, const Frame& frame);

  /// Returns whether it has matched `receive` with what is waiting.
  bool match_backlog(const Receive& receive);
  void bring_in(const Receive& harvest);
  /// Adds a letter to a harvest that is posted.
  void reap(const Receive& receive, const Label& label, const Frame& frame);
  [[nodiscard]] Match land(const Receive& receive, const Label& label, const Frame& frame);
  void consider_offer(const Label& label, const Frame& frame);
  void match(const Receive& receive, const Label& label, const Frame& frame);
  void on_undone(const Deliveries::Delivery& undone);
  void on_broken_off(const Receive& receive, const Error& error);

  /// Like `land`, for the first of `entry`, or as many as a harvest can take quickly.
  [[nodiscard]] Match land_from_backlog(const Receive& receive, Backlog<Unmatched>::Handle entry);
  void drop_from_backlog(Backlog<Unmatched>::Handle entry, std::size_t count = 1);
  [[nodiscard]] bool is_revoked(const Frame& envelope) const;
  void fail_hopeless();
  [[nodiscard]] std::optional<Error> hopeless(const ReceiveOperation& receive);

  Router& router_;
  Ledger& ledger_;
  const Sender& to_self_;
  const Revocations& revocations_;
  PostedReceives posted_;
  Credit credit_;
  Backlog<Unmatched> backlog_;
  std::map<MessageId, Backlog<Unmatched>::Handle> announced_;  ///< The backlog's large messages.
  Deliveries deliveries_;
  std::vector<Receive> ripening_;  ///< The posted harvests that have a message.
  std::uint64_t harvested_ = 0;
  /// The last letter that the newest of those took, and `posted_`'s version then. The next one is
  /// most often just like it.
  std::pair<Pattern, std::uint64_t> last_reaped_;
  std::uint64_t arrivals_ = 0;

  bool any_silent_ = false;
  bool awaits_own_messages_ = false;
  bool closed_ = false;
};

}  // namespace antiphon
