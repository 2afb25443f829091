#pragma once

#include <antiphon/error.hpp>
#include <antiphon/rpc/statistics.hpp>

#include "runtime/loop/clock.hpp"

#include <list>
#include <mutex>
#include <optional>

namespace antiphon {

/// The statistics of one server or channel. Thread-safe.
class CallCounters {
 public:
  using PeerEntry = std::list<rpc::PeerStatistics>::iterator;

  /// A call that is counted as pending.
  struct PendingCall {
    rpc::Method method;
    PeerEntry peer;
    rpc::CallStatistics* of_method = nullptr;
    std::size_t request_bytes = 0;
    TimePoint start;
  };

  /// With `lists_called_methods`, every call adds its method. A server lists only the methods given
  /// to `add_method`, so that a client cannot make the list grow.
  explicit CallCounters(bool lists_called_methods) noexcept
      : lists_called_methods_(lists_called_methods) {}

  void add_method(rpc::Method method);
  [[nodiscard]] PeerEntry add_peer(const rpc::Peer& peer);
  /// The peer must have no pending call.
  void remove_peer(PeerEntry peer) noexcept;

  [[nodiscard]] PendingCall start(rpc::Method method, PeerEntry peer, std::size_t request_bytes,
                                  TimePoint now);
  /// `failure` is empty after a success.
  void end(const PendingCall& call, std::optional<CallOutcome> failure, std::size_t reply_bytes,
           TimePoint now) noexcept;

  [[nodiscard]] rpc::Statistics read() const;

 private:
  [[nodiscard]] rpc::CallStatistics* find(rpc::Method method) noexcept;

  const bool lists_called_methods_;
  mutable std::mutex mutex_;
  rpc::CallStatistics total_;
  std::map<rpc::Method, rpc::CallStatistics> methods_;
  std::list<rpc::PeerStatistics> peers_;
};

}  // namespace antiphon
