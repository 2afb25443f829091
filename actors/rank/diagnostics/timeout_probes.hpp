#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/rank_state.hpp"

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace antiphon {

class TimeoutProbes;

/// One round of status requests, and the replies so far. The operations that share it own it.
struct TimeoutProbe {
  TimeoutProbe(TimeoutProbes& probes, const StatusHeader& asked, TimePoint time) noexcept
      : owner(probes), request(asked), sent(time) {}
  TimeoutProbe(const TimeoutProbe&) = delete;
  TimeoutProbe& operator=(const TimeoutProbe&) = delete;
  ~TimeoutProbe();

  TimeoutProbes& owner;
  StatusHeader request;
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
  void on_reply(PeerId peer, const Frame& frame);
  /// Answers the status request `request` of `peer`.
  void reply(PeerId peer, StatusHeader request, const StatusReply& status);

 private:
  friend TimeoutProbe;

  [[nodiscard]] std::vector<StatusReply> peers_to_ask(Operation& operation) const;

  RankState& state_;
  std::uint64_t started_ = 0;
  std::unordered_map<std::uint64_t, TimeoutProbe*> by_id_;
  /// The collectives that are queued behind a stuck one share its probe.
  std::unordered_map<Context, std::weak_ptr<TimeoutProbe>> of_queue_;
};

}  // namespace antiphon
