#pragma once

#include "actors/messages.hpp"

#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>

namespace antiphon {

/// The transfers that the transport actors are running for this rank, each with its callbacks.
class TransferTable {
 public:
  /// Gets the transfer's error, if it has failed.
  using OnDone = std::function<void(const std::optional<Error>&)>;

  /// Sends `request`, which starts a transfer, and returns the transfer's id: `request.id`, or a
  /// new id if `request.id` is 0.
  template <class Request>
  TransferId start(const TransportAddress& transport, Request request, OnDone on_done) {
    const TransferId id = request.id = request.id != 0 ? request.id : ++started_;
    transfers_.try_emplace(id, Entry{transport, std::move(on_done), nullptr});
    send(transport, std::move(request));
    return id;
  }

  /// Its callbacks will not be called. Does nothing if it has ended.
  void cancel(TransferId id) {
    if (const auto entry = transfers_.extract(id)) {
      send(entry.mapped().transport, message::CancelTransfer{id});
    }
  }

  /// Has `on_stalled` called if nothing has come from its sender since the last check.
  void check(TransferId id, std::function<void()> on_stalled) {
    Entry& entry = transfers_.at(id);
    entry.on_stalled = std::move(on_stalled);
    send(entry.transport, message::CheckTransfer{id});
  }

  void on(const message::TransferDone& done) {
    if (const auto entry = transfers_.extract(done.id)) {
      entry.mapped().on_done(done.error);
    }
  }

  void on(const message::TransferStalled& stalled) {
    if (const auto found = transfers_.find(stalled.id); found != transfers_.end()) {
      const auto callback = found->second.on_stalled;  // A copy, since it may cancel the transfer.
      callback();
    }
  }

 private:
  struct Entry {
    TransportAddress transport;
    OnDone on_done;
    std::function<void()> on_stalled;
  };

  TransferId started_ = 0;
  std::unordered_map<TransferId, Entry> transfers_;
};

}  // namespace antiphon
