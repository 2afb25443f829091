#pragma once

#include "actors/protocol/frames.hpp"
#include "transport/endpoint.hpp"
#include "transport/shm/heap.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace antiphon {

/// Sends and receives the chunks of one large message or collective. It remembers where links and
/// peers are using the program's buffers, so that `close` can end that.
class ChunkStream {
 public:
  /// `number` is what the chunks carry. `waiter` is what `Endpoint::next_with_room` returns.
  ChunkStream(bool is_collective, std::uint64_t number, std::uint64_t waiter) noexcept
      : is_collective_(is_collective), number_(number), waiter_{is_collective, waiter} {}
  ChunkStream(const ChunkStream&) = delete;
  ChunkStream& operator=(const ChunkStream&) = delete;
  ~ChunkStream() { close(); }

  /// Lets peers read the memory of `lease` in place. Returns false if there is no lease.
  bool allow_zero_copy(std::optional<Lease> lease);
  void end_zero_copy() noexcept { leases_.clear(); }

  /// If the link has no room for such a chunk, queues this stream for room and returns false.
  bool has_room(Endpoint& endpoint, std::size_t body_bytes);
  /// Returns false until the link has taken the chunk; call it again with the same data when there
  /// is room. If the data `is_stable` until then, it is not copied.
  bool send(Endpoint& endpoint, std::uint64_t segment, Bytes bytes, bool is_stable,
            bool is_cuda_ipc = false);

  /// The frame at the front of the link, if it is a chunk of this stream. Its body may be unread.
  [[nodiscard]] const Frame* peek(Endpoint& endpoint) const;
  /// That chunk, once it is whole. A link that must copy the body anyway puts it in `place`.
  [[nodiscard]] const Frame* read(Endpoint& endpoint, MutableBytes place);
  /// The data of a chunk: its body, or for a zero-copy chunk the peer's memory. A chunk that is
  /// read by CMA is copied to `place`.
  [[nodiscard]] static Bytes data_of(Endpoint& endpoint, const Frame& chunk,
                                     MutableBytes place = {});
  /// Whether what has been read of that data counts. If not, the peer has given up, and a frame
  /// that says why is on its way.
  [[nodiscard]] static bool was_valid(Endpoint& endpoint, const Frame& chunk);
  static void pop(Endpoint& endpoint, const Frame& chunk);

  /// After this no link uses a buffer of the stream, and no peer's read of one counts.
  void close() noexcept;

 private:
  /// A chunk whose body a link is still reading in place.
  struct UnsentChunk {
    Endpoint* endpoint;
    std::uint64_t segment;
    std::uint64_t ticket;
  };

  bool is_collective_;
  std::uint64_t number_;
  Endpoint::WaiterId waiter_;
  std::vector<Lease> leases_;
  std::vector<UnsentChunk> unsent_;
  std::vector<Endpoint*> writers_;  ///< The endpoints that have been given a place to read into.
};

}  // namespace antiphon
