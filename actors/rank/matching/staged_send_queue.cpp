#include "actors/rank/matching/staged_send_queue.hpp"

#include <algorithm>
#include <cstddef>
#include <vector>

namespace antiphon {

void StagedSendQueue::add(SendOperation& send) {
  queues_[send.context].sends.push_back(share(send));
  advance(send.context);
}

void StagedSendQueue::advance(Context context) {
  Queue& queue = queues_.at(context);
  for (; queue.download == 0 && !queue.sends.empty(); queue.sends.pop_front()) {
    const auto& send = queue.sends.front();
    if (needs_download(*send)) {
      queue.download = state_.transfers.start(
          state_.peers.connect(state_.peers.own_id()).transport,
          message::StartDownload{0, send, send->parts},
          std::bind_front(&StagedSendQueue::on_downloaded, this, send.get()));
      return;
    }
    on_ready_(*send);
  }
  if (queue.sends.empty()) {
    queues_.erase(context);
  }
}

void StagedSendQueue::on_downloaded(SendOperation* send, const std::optional<Error>& error) {
  if (error) {
    fail(*send, *error);
    return;
  }
  std::vector<ConstBuffer> copies;
  for (const std::byte* next = send->gpu->downloaded.data();
       const ConstBuffer& part : send->parts) {
    next += copies.emplace_back(next, part.count(), part.type()).size_bytes();
  }
  send->set_parts(copies);
  queues_.at(send->context).download = 0;
  advance(send->context);
}

bool StagedSendQueue::fail(SendOperation& send, const Error& error) {
  if (!holds(send.context)) {
    return false;
  }
  Queue& queue = queues_.at(send.context);
  const auto place = std::ranges::find(queue.sends, &send, &std::shared_ptr<SendOperation>::get);
  if (place == queue.sends.end()) {
    return false;
  }
  if (place == queue.sends.begin()) {
    state_.transfers.cancel(std::exchange(queue.download, 0));
  }
  state_.requests.fail(send, error);
  queue.sends.erase(place);
  advance(send.context);
  return true;
}

void StagedSendQueue::fail_all(PeerId peer) {
  for (const auto& [context, queue] : std::exchange(queues_, {})) {
    state_.transfers.cancel(queue.download);
    for (const auto& send : queue.sends) {
      state_.requests.fail(*send, state_.peers.departure_error(*send->members, peer));
    }
  }
}

}  // namespace antiphon
