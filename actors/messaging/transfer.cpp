#include "actors/messaging/transfer.hpp"

#include <algorithm>

namespace antiphon {

std::size_t message_chunk_bytes(const Router& router, int to, std::size_t total_bytes) noexcept {
  const Settings& settings = router.settings();
  const bool is_near = router.shares_memory_with(to) || to == router.rank();
  return one_way_chunk_bytes(total_bytes,
                             is_near ? settings.chunk_bytes : settings.network_chunk_bytes);
}

OutgoingTransfer::OutgoingTransfer(Router& router, int to, std::uint64_t stream,
                                   std::span<const ConstBuffer> parts)
    : Job(router, {false, stream}, to), to_(to), next_(parts) {
  const bool shares_memory = router.shares_memory_with(to);
  std::size_t total = 0;
  for (const ConstBuffer& part : parts) {
    total += part.size_bytes();
    if (shares_memory && part.count() > 0 && part.contiguous()) {
      lend(bytes_of(part));
    }
  }
  chunk_bytes_ = message_chunk_bytes(router, to, total);
}

Progress OutgoingTransfer::advance() {
  for (std::size_t moved = 0; moved < slice_bytes;) {
    if (next_.at_end()) {
      return Progress::blocked;
    }
    const std::size_t bytes = std::min(chunk_bytes_, next_.rest_of_part());
    if (!send_chunk(to_, 0, bounce_.read(next_.part(), next_.offset(), bytes), /*stay=*/true)) {
      return Progress::blocked;
    }
    next_.advance(bytes);
    moved += bytes;
  }
  return Progress::yielded;
}

IncomingTransfer::IncomingTransfer(Router& router, int from, std::uint64_t stream,
                                   std::span<const Buffer> parts)
    : Job(router, {false, stream}, from), from_(from), next_(parts) {}

Progress IncomingTransfer::advance() {
  for (std::size_t moved = 0; !next_.at_end();) {
    const Frame* header = own_chunk(from_);
    if (header == nullptr || moved >= slice_bytes) {
      return Progress::blocked;  // A chunk that is left wakes the job again.
    }
    const std::size_t unread = std::min(header->unread_bytes, next_.rest_of_part());
    std::byte* const place = next_.part().find(next_.offset(), unread);
    const Frame* chunk = whole_chunk(from_, {place, place != nullptr ? unread : 0});
    if (chunk == nullptr) {
      return Progress::blocked;
    }
    const Bytes data = data_of(from_, *chunk);
    if (!spoiled_) {
      expect(data.size() <= next_.rest_of_part(), "a chunk runs past the end of its part");
      if (data.data() != place) {
        next_.part().write(next_.offset(), data);
      }
      spoiled_ = !read_was_valid(from_, *chunk);
    }
    if (!spoiled_) {
      next_.advance(data.size());
    }
    moved += data.size();
    router().port(from_).pop();
  }
  return Progress::done;
}

}  // namespace antiphon
