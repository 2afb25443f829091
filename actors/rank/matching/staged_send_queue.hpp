#pragma once

#include "actors/rank/rank_state.hpp"

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <utility>

namespace antiphon {

/// Holds a small send from a GPU until its data has been downloaded, so that it can go as an eager
/// message. Later sends of the same context to the same peer wait behind it, to keep their order.
class StagedSendQueue {
 public:
  /// `on_ready` gets each send when it may go.
  StagedSendQueue(RankState& state, std::function<void(SendOperation&)> on_ready)
      : state_(state), on_ready_(std::move(on_ready)) {}

  [[nodiscard]] bool empty() const noexcept { return queues_.empty(); }
  [[nodiscard]] bool holds(Context context) const { return !empty() && queues_.contains(context); }
  [[nodiscard]] bool must_wait(const SendOperation& send) const {
    return holds(send.context) || needs_download(send);
  }

  [[gnu::noinline]] void add(SendOperation& send);
  /// Fails `send` with `error`, if it is here. Returns whether it was.
  bool fail(SendOperation& send, const Error& error);
  /// Fails every send, because `peer` has gone.
  void fail_all(PeerId peer);

 private:
  struct Queue {
    std::list<std::shared_ptr<SendOperation>> sends;
    TransferId download = 0;  ///< Of the first send.
  };

  [[nodiscard]] bool needs_download(const SendOperation& send) const noexcept {
    return send.reads_gpu() && send.bytes <= state_.settings.eager_limit();
  }
  void advance(Context context);
  void on_downloaded(SendOperation* send, const std::optional<Error>& error);

  RankState& state_;
  std::function<void(SendOperation&)> on_ready_;
  std::map<Context, Queue> queues_;
};

}  // namespace antiphon
