#pragma once

#include "actors/rank/matching/active_receives.hpp"
#include "actors/rank/matching/credit.hpp"
#include "actors/rank/matching/posted_receives.hpp"
#include "actors/rank/matching/sender.hpp"
#include "actors/rank/matching/unexpected_queue.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace antiphon {

/// Matches arriving envelopes with posted receives, whichever comes first.
class Receiver {
 public:
  /// `to_self` has this rank's sends to itself.
  Receiver(RankState& state, Launches& launches, const Sender& to_self);

  void post(ReceiveOperation& receive);
  void on_envelope(PeerId source, const Frame& frame);
  /// Completes the multishot receives that have taken a message in this turn.
  void on_poll();

  void interrupt(ReceiveOperation& receive, const Interruption& why);
  void requeue(const message::Requeue& request);
  [[gnu::cold, gnu::noinline]] void on_withdraw(PeerId source, std::uint32_t id);
  void on_out_of_credit(PeerId source, std::uint64_t needed) {
    credit_.on_out_of_credit(source, needed);
  }
  void on_alarm() { active_.on_alarm(); }
  /// A frame has come from `sender`, which `is_stalled`.
  [[gnu::cold, gnu::noinline]] void on_resumed(Peer& sender);
  /// `sender` will send nothing more. Its eager messages can still be received.
  void on_peer_gone(Peer& sender);

  /// The same for a service peer, whose waiting requests are dropped.
  void on_service_peer_gone(PeerId sender);
  void forget(PeerId sender) noexcept { credit_.forget(sender); }

  /// Takes the posted receive of a call's reply out of the matching, and returns it, or else null.
  /// The caller must end it.
  [[nodiscard]] ReceiveOperation* unpost_reply(Context context, PeerId source, Tag tag);
  /// Drops the unexpected messages of that pattern. Their sender must have given them up.
  void drop_unexpected(Context context, PeerId source, TagFilter tag);

  /// Drops the messages of a context that has been aborted, and if that is a group's, of its keys.
  void on_aborted(Context context);
  /// Drops the messages of a group that the program no longer has, now and when they arrive.
  void on_group_dropped(Context context);

  /// Fails the receives that have no message yet, and keeps no unexpected message from now on.
  void close(const Error& error);
  void halt() noexcept { posted_.clear(); }
  /// Whether no transfer from `source` is running.
  [[nodiscard]] bool is_idle(PeerId source) const { return !active_.has_any_from(source); }

  // For `ActiveReceives`: receives and messages that have to be matched again.

  /// The message of `receive` will not arrive after all, through no fault of the receive.
  void on_message_aborted(ReceiveOperation& receive, const Error& error);
  /// The receive was interrupted, so the message is unmatched again.
  void on_unmatched(const ActiveReceive& active);
  /// Whether another sender has a message for the receive.
  [[nodiscard]] bool has_other_message(const ActiveReceive& active) const;
  /// The sender has stalled, so both the receive and the message are unmatched again.
  void on_preempted(const ActiveReceive& active);

 private:
  struct Unexpected {
    StoredFrame envelope;
    std::uint64_t cost = 0;  ///< The credit that it holds.
  };
  using Entry = UnexpectedQueue<Unexpected>::Entry;

  /// What became of a message that was given to a receive.
  enum class Outcome : std::uint8_t {
    copied,       ///< The data is there, and the caller must complete the receive.
    must_unpost,  ///< The receive has ended, or `ActiveReceives` will end it.
    rejected,     ///< A stream cannot allocate it. Its send has failed, and the receive goes on.
  };

  /// Returns whether the receive is no longer waiting for a message.
  bool match_unexpected(ReceiveOperation& receive);
  /// Returns whether a receive has taken the message.
  bool match_posted(const MatchKey& key, const Frame& frame);
  [[nodiscard]] Outcome deliver(ReceiveOperation& receive, const MatchKey& key, const Frame& frame);
  [[nodiscard]] Outcome deliver_data(ReceiveOperation& receive, const MatchKey& key,
                                     const Frame& frame);
  /// Completes a receive that has just copied a message, unless it is multishot and has room.
  bool succeed_unless_multishot_goes_on(ReceiveOperation& receive);
  /// Ends a posted receive. A multishot receive that has messages succeeds.
  [[gnu::cold, gnu::noinline]] void end(ReceiveOperation& receive, const Error& error);

  /// Gives a message that has arrived, or is unmatched again, to a receive or else to the queue.
  void match_or_store(const MatchKey& key, const Frame& frame, std::uint64_t cost);
  void store(const MatchKey& key, const Frame& frame, std::uint64_t cost);
  void remove(Entry& entry);
  /// Whether no receive can ever take such a message.
  [[nodiscard]] bool is_abandoned(const MatchKey& key) const noexcept;
  [[gnu::cold, gnu::noinline]] void discard(const MatchKey& key, const Frame& frame);
  /// Matches all posted receives again, after a sender has stalled or resumed.
  void repost_all();

  [[nodiscard]] bool is_stalled(PeerId source) const noexcept {
    const Peer* const peer = state_.peers.find(source);
    return peer != nullptr && peer->is_stalled;
  }
  /// Why no message can come for `receive`, if that is so.
  [[nodiscard]] std::optional<Error> cannot_be_matched(const ReceiveOperation& receive);
  [[gnu::cold, gnu::noinline]] void fail_unmatchable();

  RankState& state_;
  const Sender& to_self_;
  PostedReceives posted_;
  UnexpectedQueue<Unexpected> unexpected_;
  std::map<MessageId, Entry*> unexpected_large_;  ///< So that their senders can withdraw them.
  Credit credit_;
  ActiveReceives active_;
  /// The multishot receives that have taken a message in this turn.
  std::vector<std::shared_ptr<ReceiveOperation>> filling_batches_;
  BoundedMap<Context, bool> dropped_groups_;
  std::uint64_t arrivals_ = 0;
  bool has_stopped_sender_ = false;
  /// All other ranks have stopped sending, and an any-source receive waits for what this rank has
  /// sent itself.
  bool awaits_own_messages_ = false;
  bool is_closed_ = false;
};

}  // namespace antiphon
