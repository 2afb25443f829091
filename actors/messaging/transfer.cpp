#include "actors/messaging/transfer.hpp"

#include <algorithm>

namespace antiphon {
namespace {

/// The parts that are not empty, last first.
template <class Part>
auto stack_of(std::span<const Part> parts) {
  std::vector<decltype(bytes_of(parts.front()))> stack;
  for (std::size_t index = parts.size(); index-- > 0;) {
    if (parts[index].count() > 0) {
      stack.push_back(bytes_of(parts[index]));
    }
  }
  return stack;
}

template <class Span>
void consume(std::vector<Span>& stack, std::size_t bytes) {
  stack.back() = stack.back().subspan(bytes);
  if (stack.back().empty()) {
    stack.pop_back();
  }
}

}  // namespace

OutgoingTransfer::OutgoingTransfer(Router& router, int to, std::uint64_t stream,
                                   std::span<const ConstBuffer> parts)
    : Job(router, {false, stream}, to), to_(to), rest_(stack_of(parts)) {
  const bool shares_memory = router.port(to).link().peer_heap() != nullptr;
  std::size_t total = 0;
  for (const Bytes part : rest_) {
    total += part.size();
    if (shares_memory) {
      lend(part);
    }
  }
  chunk_bytes_ = one_way_chunk_bytes(total, router.settings());
}

Progress OutgoingTransfer::advance() {
  for (std::size_t moved = 0; moved < slice_bytes;) {
    if (rest_.empty()) {
      return Progress::blocked;
    }
    const Bytes chunk = rest_.back().first(std::min(chunk_bytes_, rest_.back().size()));
    if (!send_chunk(to_, 0, chunk)) {
      return Progress::blocked;
    }
    consume(rest_, chunk.size());
    moved += chunk.size();
  }
  return Progress::yielded;
}

IncomingTransfer::IncomingTransfer(Router& router, int from, std::uint64_t stream,
                                   std::span<const Buffer> parts)
    : Job(router, {false, stream}, from), from_(from), rest_(stack_of(parts)) {}

Progress IncomingTransfer::advance() {
  for (std::size_t moved = 0; !rest_.empty();) {
    const Frame* chunk = own_chunk(from_);
    if (chunk == nullptr || moved >= slice_bytes) {
      return Progress::blocked;  // A chunk that is left wakes the job again.
    }
    const Bytes data = data_of(from_, *chunk);
    if (!spoiled_) {
      expect(data.size() <= rest_.back().size(), "a chunk runs past the end of its part");
      copy_bytes(rest_.back().data(), data);
      spoiled_ = !read_was_valid(from_, *chunk);
    }
    if (!spoiled_) {
      consume(rest_, data.size());
    }
    moved += data.size();
    router().port(from_).pop();
  }
  return Progress::done;
}

}  // namespace antiphon
