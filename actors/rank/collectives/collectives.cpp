#include "actors/rank/collectives/collectives.hpp"

#include <functional>
#include <optional>
#include <utility>

namespace antiphon {

Collectives::Collectives(RankState& state, Launches& launches)
    : host_(state),
      staged_(state, std::bind_front(&Collectives::resume, this)),
      nccl_(
          launches,
          [this](const CollectiveBackend::Collective& collective,
                 const std::optional<Error>& error) {
            queue(collective->context).on_detached_done(collective, error);
          },
          std::bind_front(&Collectives::resume, this)),
      shared_{state, std::bind_front(&Collectives::choose_backend, this),
              FailedContexts(state.settings.max_failed_contexts)} {
  queue(world_context);
}

CollectiveBackend& Collectives::choose_backend(const CollectiveOperation& collective) noexcept {
  if (collective.operands.is_staged) {
    return staged_;
  }
  // An exchange of counts, a refusal and an empty collective move nothing that is on the GPU.
  const bool moves_gpu_data = collective.gpu && !collective.next_phase && !collective.refusal &&
                              !is_empty(collective.operands);
  return moves_gpu_data ? static_cast<CollectiveBackend&>(nccl_) : host_;
}

void Collectives::resume(Context context) const {
  if (CollectiveQueue* const found = find(context)) {
    found->resume();
  }
}

void Collectives::poll_chunked_tasks(const message::Poll& poll) {
  Loop& loop = shared_.state.self.loop();
  request_poll(shared_.state.self);
  loop.note_busy();
  for (const Context context : std::exchange(shared_.to_poll, {})) {
    if (CollectiveQueue* const found = find(context); found != nullptr && found->poll()) {
      backoff_.restart();
    }
  }
  if (poll.is_before_sleep && !shared_.to_poll.empty()) {
    loop.limit_sleep(backoff_.sleep_time());
  }
}

void Collectives::on_peer_connected() {
  for (const Context context : std::exchange(shared_.awaiting_endpoints, {})) {
    resume(context);
  }
}

void Collectives::on_group_dropped(Context context) noexcept {
  if (CollectiveQueue* const found = find(context)) {
    found->on_group_dropped();
    queues_.remove_if_empty(context);
  }
}

void Collectives::on_departure(PeerId peer) {
  shared_.departed.push_back(peer);
  for (auto& [context, each] : queues_) {
    each.on_departure(peer);
  }
}

void Collectives::on_loss(PeerId peer) {
  // A death explains more than the shutdowns that follow it.
  shared_.departed.insert(shared_.departed.begin(), peer);
  for (auto& [context, each] : queues_) {
    each.on_loss(peer);
  }
}

void Collectives::remove_unused_queues() noexcept {
  for (auto& [context, each] : queues_) {
    each.drop_unusable_signatures();
  }
  queues_.remove_empty();
}

void Collectives::fail_all(const Error& error) {
  for (auto& [context, each] : queues_) {
    each.abandon(error);
  }
}

void Collectives::halt() {
  for (auto& [context, each] : queues_) {
    each.halt();
  }
}

}  // namespace antiphon
