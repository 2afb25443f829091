#include "actors/worker/chunked_io.hpp"

#include "actors/worker/staged_io.hpp"

namespace antiphon {

ChunkedIo::ChunkedIo(CollectiveTask& task, const EndpointTable& endpoints)
    : task_(task),
      chunks_(/*is_collective=*/true, task.collective->context, task.collective->context) {
  if (task.operands->is_staged && task.collective->gpu) {
    task.arithmetic.processor = staging_.emplace(*task.collective, task.zero_copy_heap).processor();
  } else if (task.zero_copy_heap != nullptr) {
    task.check.allow_zero_copy(allow_zero_copy(endpoints));
  }
}

std::uint8_t ChunkedIo::allow_zero_copy(const EndpointTable& endpoints) {
  Heap& heap = *task_.zero_copy_heap;
  const bool may_use_cma = task_.suits_cma && can_read_all_peers_by_cma(endpoints);
  const std::uint8_t cma = may_use_cma ? SignatureHeader::by_cma : 0;
  const auto allow = [&](const Region& memory) -> std::uint8_t {
    const std::byte* const data = memory.find(0, memory.size());
    const Bytes bytes(data, data != nullptr ? memory.size() : 0);
    if (bytes.size() != memory.size()) {
      return 0;
    }
    if (bytes.empty() || chunks_.allow_zero_copy(heap.lease(bytes))) {
      return SignatureHeader::by_mapping | cma;
    }
    return may_use_cma && chunks_.allow_zero_copy(heap.lease_for_cma(bytes)) ? cma : 0;
  };
  const Region& input = task_.operands->input.memory;
  const Region& output = task_.operands->output.memory;
  const std::uint8_t methods = allow(output);
  return methods == 0 || input.same_as(output) ? methods : methods & allow(input);
}

// A peer that is not connected yet rules out CMA for this call only.
bool ChunkedIo::can_read_all_peers_by_cma(const EndpointTable& endpoints) const {
  bool can_read = true;
  task_.members.for_each_peer(Audience::all, [&](PeerId peer) {
    Endpoint* const endpoint = endpoints[static_cast<std::size_t>(peer)];
    PeerHeap* const heap = endpoint != nullptr ? endpoint->link().peer_heap() : nullptr;
    can_read = can_read && heap != nullptr && heap->can_use_cma();
  });
  return can_read;
}

Progress ChunkedIo::advance(CollectiveInbox& inbox, const EndpointTable& endpoints) {
  if (task_.plan.value().algorithm != Algorithm::zero_copy) {
    chunks_.end_zero_copy();  // Any other schedule may overwrite what it has sent.
  }
  inbox_ = &inbox;
  endpoints_ = &endpoints;
  should_retry_ = false;
  ScheduleExecutor& executor = task_.executor.value();
  const Progress progress = staging_ ? advance_staged(executor) : executor.advance(*this);
  if (progress == Progress::done) {
    close();
  }
  if (progress != Progress::blocked) {
    inbox.chunks.clear();
    return progress;
  }
  if (staging_ && staging_->is_waiting()) {
    task_.poll_condition = [&staging = *staging_] { return staging.has_news(); };
  }
  // A stored chunk may be due after all, if its last bytes have only now arrived.
  return store_early_chunks(inbox, endpoints) || should_retry_ ? Progress::yielded : progress;
}

Progress ChunkedIo::advance_staged(ScheduleExecutor& executor) {
  const Progress progress = StagedIo(*this, *staging_, task_).advance(executor);
  for (const auto& [peer, error] : inbox_->gone_peers) {
    if (staging_->needs(peer)) {
      throw Error(error);
    }
  }
  return progress;
}

// The inbox lists the chunks that were there before the executor ran. A later one may well be due.
bool ChunkedIo::store_early_chunks(CollectiveInbox& inbox, const EndpointTable& endpoints) {
  const std::size_t before = early_.size();
  for (const auto [peer, frame_number] : inbox.chunks) {
    Endpoint& endpoint = *endpoints[static_cast<std::size_t>(peer)];
    if (endpoint.received().frames != frame_number || chunks_.peek(endpoint) == nullptr) {
      continue;
    }
    if (const Frame* const chunk = endpoint.read_body()) {
      early_.emplace(std::pair(peer, header_of<ChunkHeader>(*chunk).segment), *chunk);
      ChunkStream::pop(endpoint, *chunk);
    }
  }
  inbox.chunks.clear();
  return early_.size() > before;
}

void ChunkedIo::close() noexcept {
  chunks_.close();
  if (staging_) {
    staging_->close();
  }
}

bool ChunkedIo::has_room(int rank, std::size_t bytes) {
  Endpoint* const endpoint = endpoint_of(rank);
  return endpoint != nullptr && chunks_.has_room(*endpoint, bytes);
}

bool ChunkedIo::send(int rank, std::uint64_t segment, Bytes data, bool is_stable) {
  Endpoint* const endpoint = endpoint_of(rank);
  return endpoint != nullptr && chunks_.send(*endpoint, segment, data, is_stable);
}

bool ChunkedIo::send_staged(int rank, std::uint64_t segment, Bytes body, bool is_cuda_ipc) {
  Endpoint* const endpoint = endpoint_of(rank);
  return endpoint != nullptr &&
         chunks_.send(*endpoint, segment, body, /*is_stable=*/true, is_cuda_ipc);
}

std::optional<Bytes> ChunkedIo::receive(int rank, std::uint64_t segment, MutableBytes place) {
  const PeerId peer = task_.members.peer(rank);
  Endpoint* const endpoint = endpoint_of(rank);
  if (endpoint != nullptr && !withdrawn_.contains(peer)) {
    received_early_ = early_.lower_bound({peer, segment});
    if (received_early_ != early_.end() && received_early_->first == std::pair(peer, segment)) {
      received_ = &received_early_->second.frame();
      return ChunkStream::data_of(*endpoint, *received_, place);
    }
    received_early_ = early_.end();
    if (const Frame* const front = chunks_.peek(*endpoint);
        front != nullptr && header_of<ChunkHeader>(*front).segment == segment) {
      received_ = front->unread_bytes == 0 ? front : chunks_.read(*endpoint, place);
      return received_ != nullptr
                 ? std::optional(ChunkStream::data_of(*endpoint, *received_, place))
                 : std::nullopt;
    }
  }
  if (const auto gone = inbox_->gone_peers.find(peer); gone != inbox_->gone_peers.end()) {
    throw Error(gone->second);
  }
  return std::nullopt;
}

MutableBytes ChunkedIo::reusable(int rank) {
  return received_early_ == early_.end() ? endpoint_of(rank)->link().reusable_body()
                                         : MutableBytes();
}

bool ChunkedIo::release(int rank) {
  Endpoint& endpoint = *endpoint_of(rank);
  const bool was_valid = ChunkStream::was_valid(endpoint, *received_);
  if (received_early_ != early_.end()) {
    early_.erase(received_early_);
  } else {
    ChunkStream::pop(endpoint, *received_);
  }
  if (!was_valid) {
    withdrawn_.insert(endpoint.peer());
    should_retry_ = true;  // The peer may have said why already.
  }
  return was_valid;
}

}  // namespace antiphon
