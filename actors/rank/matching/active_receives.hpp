#pragma once

#include "actors/rank/matching/pattern.hpp"
#include "actors/rank/matching/receive_target.hpp"
#include "actors/rank/nccl/launches.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>

namespace antiphon {

class Receiver;

/// A large message's source and id.
using MessageId = std::pair<PeerId, std::uint32_t>;

/// The entries from `source` in a map by `MessageId`.
template <class Map>
auto entries_from(Map& map, PeerId source) {
  return std::ranges::subrange(map.lower_bound({source, 0}), map.lower_bound({source + 1, 0}));
}

/// A receive that has matched a message, and whose data is being moved by a transport actor or
/// NCCL.
struct ActiveReceive {
  std::shared_ptr<ReceiveOperation> receive;
  MatchKey key;
  StoredFrame envelope;
  ReceiveTarget target;
  TransferId transfer = 0;
  std::shared_ptr<Launch> launch{};  // NOLINT(readability-redundant-member-init)
  bool was_preposted = false;        ///< The receive was already posted when the envelope arrived.
  bool is_sender_gone = false;       ///< The sender will not send the message again.
  TimePoint next_stall_check = TimePoint::max();
};

/// Runs the receiver's side of the rendezvous protocol, from clear-to-send to `received`. An eager
/// message comes here only if the rank actor cannot copy it itself.
class ActiveReceives {
 public:
  ActiveReceives(RankState& state, Launches& launches, Receiver& receiver) noexcept
      : state_(state), launches_(launches), receiver_(receiver) {}

  [[nodiscard]] bool contains(MessageId id) const { return active_.contains(id); }
  [[nodiscard]] bool has_any_from(PeerId source) const {
    return !entries_from(active_, source).empty();
  }

  [[gnu::noinline]] void start(const std::shared_ptr<ActiveReceive>& active);
  /// Tells the sender of a large message that it has failed.
  [[gnu::noinline]] void reject(MessageId id, const Error& error);
  /// For a receive that has a message.
  void interrupt(ReceiveOperation& receive, const Interruption& why);
  void on_withdraw(MessageId id);
  /// `source` will send nothing more.
  void on_peer_gone(PeerId source);
  /// Checks whether senders have stalled.
  void on_alarm();

 private:
  /// The source in the id of an eager message, whose sender is told nothing more.
  static constexpr PeerId eager_source = -1;

  void start_transfer(MessageId id, const std::shared_ptr<ActiveReceive>& active);
  /// Returns false if NCCL cannot carry the message.
  [[nodiscard]] bool start_launch(MessageId id, ActiveReceive& active);
  void on_done(MessageId id, const std::optional<Error>& error);
  /// The launch has failed with `error`, or has only created its communicator.
  void on_launch_undelivered(MessageId id, const std::shared_ptr<ActiveReceive>& active,
                             const Error& error);
  void schedule_stall_check(ActiveReceive& active);
  void on_stalled(MessageId id);
  void rewind(MessageId id, const ActiveReceive& active, const Error& error);
  void reply(MessageId id, FrameKind kind, std::uint64_t value = 0, Bytes body = {});
  std::shared_ptr<ActiveReceive> remove(MessageId id);

  RankState& state_;
  Launches& launches_;
  Receiver& receiver_;
  std::map<MessageId, std::shared_ptr<ActiveReceive>> active_;
  std::uint32_t eager_ids_ = 0;
  /// How often each sender has been preempted since a message of its last arrived whole.
  std::map<PeerId, int> preemptions_;
};

}  // namespace antiphon
