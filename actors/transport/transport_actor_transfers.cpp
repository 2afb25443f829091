// The transport actor's transfers of large messages.

#include "actors/transport/transport_actor.hpp"

#include <optional>
#include <utility>

namespace antiphon {

template <class Make>
void TransportActor::start_transfer(TransferId id, Endpoint* source, Make make) {
  request_poll(self_);
  try {
    transfers_.try_emplace(
        id, ActiveTransfer{make(), source, source != nullptr ? source->receive_activity() : 0});
  } catch (...) {
    send(rank_, message::TransferDone{id, current_error()});
    return;
  }
  advance_transfer(id);
}

void TransportActor::on(message::StartSend& request) {
  const SendOperation& operation = *request.send;
  Endpoint& endpoint = peer(operation.to).endpoint;
  const bool is_local =
      endpoint.is_shared_memory() || transport_->shares_memory() || operation.to == own_peer_;
  const std::size_t most = is_local ? settings_.chunk_bytes : settings_.network_chunk_bytes;
  // On a network link, the receiver reads the start of a frame while the sender writes the rest. So
  // small chunks gain nothing there.
  const std::size_t chunk_bytes =
      is_local || operation.gpu ? one_way_chunk_bytes(operation.bytes, most) : most;
  start_transfer(request.id, nullptr, [&] {
    return make_transfer(std::move(request), endpoint, chunk_bytes, heap_.get());
  });
}

void TransportActor::on(message::StartReceive& request) {
  Endpoint& endpoint = peer(request.peer).endpoint;
  start_transfer(request.id, &endpoint,
                 [&] { return make_transfer(std::move(request), endpoint); });
}

void TransportActor::on(message::StartDownload& request) {
  start_transfer(request.id, nullptr, [&] { return make_transfer(std::move(request)); });
}

void TransportActor::advance_transfer(TransferId id) {
  const auto found = transfers_.find(id);
  if (found == transfers_.end()) {
    return;
  }
  ActiveTransfer& active = found->second;
  Progress progress = Progress::done;
  std::optional<Error> error;
  try {
    progress = active.transfer->advance();
  } catch (...) {
    error = current_error();
  }
  if (progress == Progress::done) {
    transfers_.erase(found);
    send(rank_, message::TransferDone{id, std::move(error)});
    return;
  }
  const Staging* const staging = active.transfer->staging();
  active.has_yielded = progress == Progress::yielded;
  if ((active.has_yielded || (staging != nullptr && staging->is_waiting())) &&
      !std::exchange(active.is_polled, true)) {
    polled_transfers_.push_back(id);
    if (staging != nullptr) {
      gpu_backoff_.restart();
    }
  }
}

void TransportActor::poll_transfers() {
  for (const TransferId id : std::exchange(polled_transfers_, {})) {
    const auto found = transfers_.find(id);
    if (found == transfers_.end()) {
      continue;
    }
    ActiveTransfer& active = found->second;
    const Staging* const staging = active.transfer->staging();
    if (active.has_yielded || staging == nullptr || staging->has_news()) {
      active.is_polled = false;
      loop_.note_progress();
      advance_transfer(id);
    } else {
      polled_transfers_.push_back(id);
    }
  }
}

void TransportActor::on(const message::CheckTransfer& request) {
  const auto found = transfers_.find(request.id);
  if (found == transfers_.end()) {
    return;
  }
  ActiveTransfer& active = found->second;
  const bool has_frame = active.source->peek() != nullptr;
  const std::uint64_t activity = active.source->receive_activity();
  const bool is_quiet = std::exchange(active.checked_activity, activity) == activity;
  if (is_quiet && !has_frame) {
    send(rank_, message::TransferStalled{request.id});
  }
}

}  // namespace antiphon
