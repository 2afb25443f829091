#pragma once

#include "actors/rank/matching/staged_send_queue.hpp"
#include "actors/rank/matching/unexpected_queue.hpp"
#include "actors/rank/nccl/launches.hpp"

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <unordered_set>

namespace antiphon {

/// The sends to one peer. A small message is sent eagerly, and a large one by rendezvous.
///
/// If the peer had posted its receives in time for the last few large messages, the next one is
/// *speculative*: its chunks follow its ready-to-send at once, which saves a round trip.
///
/// Envelopes go out in order while there is credit, and are held here when there is none. The
/// message that the receiver needs may then be a held one. So the receiver says which patterns it
/// wants, and the first held match is *offered* without credit. An offer is taken at once or
/// declined, so it costs the receiver no memory, and overtakes no message that it should follow.
class Sender {
 public:
  [[gnu::noinline]] Sender(RankState& state, Launches& launches, PeerId peer);

  void post(SendOperation& send);
  void interrupt(SendOperation& send, const Interruption& why);
  /// Handles a frame from the receiver.
  [[gnu::noinline]] void on_control(const ControlHeader& header, Bytes body);

  /// The peer will post no more receives. Fails the sends that it has not matched.
  void fail_unmatched();
  /// The peer has gone for good.
  void fail_all();

  [[nodiscard]] bool is_idle() const noexcept { return pending_.empty() && staged_.empty(); }
  [[nodiscard]] bool holds_back(Context context, TagFilter tag) const {
    return held_.find(context, peer_.id, tag) != nullptr || staged_.holds(context);
  }
  /// Whether the pending message `id` overlaps `memory`.
  [[nodiscard]] bool overlaps(std::uint32_t id, const Region& memory) const;

 private:
  /// The ids of the messages that wait for credit. All are in one group, so they have one order.
  using HeldQueue = UnexpectedQueue<std::uint32_t>;

  /// A send that waits for credit or for clear-to-send, or is being transferred.
  struct PendingSend {
    std::shared_ptr<SendOperation> send;
    HeldQueue::Entry* held = nullptr;
    bool is_cleared = false;
    TransferId transfer = 0;
    std::shared_ptr<Launch> launch{};  // NOLINT(readability-redundant-member-init)
  };

  [[nodiscard]] bool is_eager(const SendOperation& send) const noexcept {
    return send.bytes <= eager_limit_;
  }
  /// The identity of the send's GPU if NCCL could carry it, and otherwise 0.
  [[nodiscard]] std::uint64_t claim_gpu_for_nccl(const SendOperation& send) const;
  [[nodiscard]] std::uint64_t cost_of(const SendOperation& send) const;
  [[nodiscard]] bool has_credit_for(const SendOperation& send) const {
    return credit_spent_ + cost_of(send) <= credit_limit_;
  }
  [[gnu::noinline]] [[nodiscard]] Error departure_error(const SendOperation& send) const {
    return peer_.departure.value().error_in(*send.members, peer_.id);
  }

  void start(SendOperation& send);
  [[gnu::noinline]] void hold(PendingSend& pending);
  void send_with_credit(SendOperation& send);
  [[gnu::noinline]] void start_rendezvous(PendingSend& pending);
  [[nodiscard]] message::SendFrame envelope_for(const SendOperation& send, FrameKind kind,
                                                std::uint8_t flag = 0) const;
  void release_held();
  void on_want(const Pattern& pattern);
  void make_offer();

  void on_reply(const ControlHeader& header, Bytes body);
  void start_transfer(PendingSend& pending, std::uint64_t stream, Bytes receiver_gpu = {});
  void start_launch(PendingSend& pending, const GpuInfo& receiver);
  void stop_transfer(PendingSend& pending);
  void withdraw(std::uint32_t id, const Error& error);
  void finish(std::uint32_t id, const std::optional<Error>& error);

  RankState& state_;
  Launches& launches_;
  const Peer& peer_;
  StagedSendQueue staged_;
  std::size_t eager_limit_;

  std::uint64_t started_ = 0;
  std::unordered_map<std::uint32_t, PendingSend> pending_;
  /// How many large messages in a row have found their receives posted.
  std::uint64_t consecutive_preposted_ = 0;

  std::uint64_t credit_spent_ = 0;
  std::uint64_t credit_limit_;
  HeldQueue held_;
  bool has_asked_for_credit_ = false;
  std::unordered_set<Pattern, Pattern::Hash> wanted_;  ///< Wanted patterns with no held match.
  std::list<Pattern> to_offer_;                        ///< Wanted patterns that may have one.
  std::optional<std::uint32_t> offered_;
};

}  // namespace antiphon
