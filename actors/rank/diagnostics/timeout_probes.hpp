#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/rank_state.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

namespace antiphon {

class TimeoutProbes;

/// One round of status requests, and the replies so far. The operations that share it own it.
struct TimeoutProbe {
  /// Operations with the same topic would get the same replies: the collectives of one context, or
  /// the messages of one context with one peer.
  using Topic = std::pair<Context, std::optional<PeerId>>;

  TimeoutProbe(TimeoutProbes& probes, const StatusHeader& asked, TimePoint time) noexcept
      : owner(probes), request(asked), sent(time) {}
  TimeoutProbe(const TimeoutProbe&) = delete;
  TimeoutProbe& operator=(const TimeoutProbe&) = delete;
  ~TimeoutProbe();

  TimeoutProbes& owner;
  StatusHeader request;
  std::optional<Topic> topic;
  TimePoint sent;
  std::vector<StatusReply> replies;  ///< Sorted by peer.
};

/// Shortly before an operation's deadline, asks the ranks that it needs what they are doing. So the
/// operation can fail at its deadline, with an error that names the cause.
///
/// Every rank is asked directly, since a frozen rank would break a tree.
class TimeoutProbes {
 public:
  explicit TimeoutProbes(RankState& state) noexcept : state_(state) {}

  /// Sets `operation.probe`.
  void start(Operation& operation);
  /// The replies to the probe of `operation`, which has reached its deadline. A peer that has not
  /// replied is left out if it may only be slow.
  [[nodiscard]] std::vector<StatusReply> replies_for(const Operation& operation) const;
  void on_reply(PeerId peer, const Frame& frame);
  /// Answers the status request `request` of `peer`.
  void reply(PeerId peer, StatusHeader request, const StatusReply& status);

 private:
  friend TimeoutProbe;

  [[nodiscard]] std::vector<StatusReply> peers_to_ask(Operation& operation) const;

  RankState& state_;
  std::uint64_t started_ = 0;
  std::unordered_map<std::uint64_t, TimeoutProbe*> by_id_;
  std::map<TimeoutProbe::Topic, std::weak_ptr<TimeoutProbe>> by_topic_;
};

}  // namespace antiphon
