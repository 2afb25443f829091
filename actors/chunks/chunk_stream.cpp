#include "actors/chunks/chunk_stream.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace antiphon {

bool ChunkStream::allow_zero_copy(std::optional<Lease> lease) {
  if (lease) {
    leases_.push_back(std::move(*lease));
  }
  return lease.has_value();
}

bool ChunkStream::has_room(Endpoint& endpoint, std::size_t body_bytes) {
  const bool fits = endpoint.has_room_for_chunk(body_bytes);
  if (!fits) {
    endpoint.wait_for_room(waiter_, body_bytes);
  }
  return fits;
}

bool ChunkStream::send(Endpoint& endpoint, std::uint64_t segment, Bytes bytes, bool is_stable,
                       bool is_cuda_ipc) {
  const auto begun = std::ranges::find_if(unsent_, [&](const UnsentChunk& chunk) {
    return chunk.endpoint == &endpoint && chunk.segment == segment;
  });
  if (begun != unsent_.end()) {
    if (endpoint.is_being_sent(begun->ticket)) {
      if (!endpoint.is_disconnected()) {
        endpoint.wait_for_room(waiter_, 0);
        return false;
      }
      endpoint.link().copy_unsent();  // The peer may never take it.
    }
    unsent_.erase(begun);
    return true;
  }

  ChunkHeader header{.is_collective = static_cast<std::uint8_t>(is_collective_),
                     .is_cuda_ipc = static_cast<std::uint8_t>(is_cuda_ipc),
                     .stream = number_,
                     .segment = segment,
                     .loan = {}};
  for (const Lease& lease : leases_) {
    if (const auto loan = lease.lend(bytes)) {
      header.loan = *loan;
      bytes = {};
      break;
    }
  }
  if (!has_room(endpoint, bytes.size())) {
    return false;
  }
  unsent_.reserve(unsent_.size() + 1);  // A link must not keep a buffer without `close` knowing.
  endpoint.count_zero_copy(header.loan.bytes, 0);
  const auto ticket = endpoint.send_chunk({object_bytes(header), bytes}, is_stable);
  if (ticket) {
    unsent_.push_back({&endpoint, segment, *ticket});
    endpoint.wait_for_room(waiter_, 0);
  }
  return !ticket;
}

const Frame* ChunkStream::peek(Endpoint& endpoint) const {
  const Frame* const frame = endpoint.is_disconnected() ? nullptr : endpoint.peek();
  if (frame == nullptr || !is_chunk(*frame)) {
    return nullptr;
  }
  const auto header = header_of<ChunkHeader>(*frame);
  return (header.is_collective != 0) == is_collective_ && header.stream == number_ ? frame
                                                                                   : nullptr;
}

const Frame* ChunkStream::read(Endpoint& endpoint, MutableBytes place) {
  if (!place.empty() && std::ranges::find(writers_, &endpoint) == writers_.end()) {
    writers_.push_back(&endpoint);
  }
  return endpoint.read_body(this, place);
}

Bytes ChunkStream::data_of(Endpoint& endpoint, const Frame& chunk, MutableBytes place) {
  const Loan loan = header_of<ChunkHeader>(chunk).loan;
  if (loan.bytes == 0) {
    return chunk.body;
  }
  PeerHeap* const heap = endpoint.link().peer_heap();
  if (heap == nullptr) {
    throw ProtocolViolation("a peer sent a zero-copy chunk, but this rank cannot read its memory");
  }
  return heap->borrow(loan, place);
}

bool ChunkStream::was_valid(Endpoint& endpoint, const Frame& chunk) {
  const Loan loan = header_of<ChunkHeader>(chunk).loan;
  if (loan.bytes == 0) {
    return true;
  }
  const PeerHeap* const heap = endpoint.link().peer_heap();
  return heap != nullptr && heap->still_valid(loan);
}

void ChunkStream::pop(Endpoint& endpoint, const Frame& chunk) {
  endpoint.count_zero_copy(0, header_of<ChunkHeader>(chunk).loan.bytes);
  endpoint.pop(chunk);
}

void ChunkStream::close() noexcept {
  end_zero_copy();
  for (Endpoint* const endpoint : std::exchange(writers_, {})) {
    endpoint->release_destination(this);
  }
  for (const UnsentChunk& chunk : std::exchange(unsent_, {})) {
    if (chunk.endpoint->is_being_sent(chunk.ticket)) {
      chunk.endpoint->link().copy_unsent();
    }
  }
}

}  // namespace antiphon
