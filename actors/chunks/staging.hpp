#pragma once

#include "actors/chunks/cuda_ipc_link.hpp"
#include "actors/operations/operation.hpp"
#include "runtime/kernels/deferred_stream.hpp"
#include "runtime/kernels/processor.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>

namespace antiphon {

/// Moves one operation's chunks between a GPU and the host's links. A chunk goes through pinned
/// memory, or by CUDA IPC if the peer has the same GPU. Several chunks are in flight in each
/// direction, so the copies overlap the links' work. Nothing blocks, and nothing calls CUDA.
///
/// It touches no buffer until the program's streams have reached the operation. So its own work is
/// never stuck, and a failure need not wait long for it.
class Staging {
 public:
  /// Where a downloaded chunk is to be sent.
  struct Destination {
    int rank = 0;
    std::uint64_t segment = 0;
    Endpoint* on_same_gpu = nullptr;  ///< Set if the receiver's buffer is on this GPU.
  };
  /// Sends a chunk. If `is_cuda_ipc`, its body is a `Loan`. Returns false if the link has no room.
  using Send = std::function<bool(const Destination&, Bytes body, bool is_cuda_ipc)>;

  /// `operation` must be alive until `close`. CUDA IPC needs the rank's `heap`, which may be null.
  Staging(Operation& operation, Heap* heap);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Checks how far the GPU has come. Returns whether work may be enqueued.
  [[nodiscard]] bool update();
  /// Whether it waits for the GPU, or for a peer to return a loan.
  [[nodiscard]] bool is_waiting() const noexcept;
  /// Whether `update` would find something new.
  [[nodiscard]] bool has_news() const noexcept;
  /// Whether the operation cannot end without `peer`, which has a loan or has withdrawn one.
  [[nodiscard]] bool needs(PeerId peer) const noexcept;
  [[nodiscard]] const Processor& processor() const noexcept { return processor_; }

  [[nodiscard]] bool can_download() const noexcept;
  /// Whether few enough chunks are waiting to be read by CUDA IPC. A collective must not wait for
  /// this, since its peers may all be sending too.
  [[nodiscard]] bool is_below_ipc_limit() const noexcept;
  /// Has `source` copy a chunk of `region`, which may be empty. Returns false if there is no memory
  /// for the chunk yet.
  [[nodiscard]] bool download(const Processor& source, const Region& region, std::size_t offset,
                              std::size_t bytes, const Destination& destination);
  /// Passes the downloaded chunks to `send`, in order, until that returns false. Returns whether it
  /// took any.
  bool send_downloads(const Send& send);
  [[nodiscard]] bool has_sent_all() const noexcept;

  [[nodiscard]] bool can_upload() const noexcept;
  /// The data of a chunk from `source`, in memory that the GPU can read in the work that is
  /// enqueued before the next `mark`. Empty if there is no such memory yet.
  [[nodiscard]] std::optional<Bytes> upload(Endpoint& source, Bytes body, bool is_cuda_ipc);
  void mark() { stream_->mark(); }

  /// Says that all work has been enqueued. Returns whether it is done.
  bool finish();
  /// Makes the operation's future wait for whatever the GPU is still doing.
  void close() noexcept;

 private:
  struct Buffers;
  struct OutgoingLoan {
    CudaIpcLink* link;
    CudaIpcLink::LentSlot slot;
  };

  [[nodiscard]] bool can_begin() const noexcept;
  [[nodiscard]] bool is_done() const noexcept { return last_marker_ && *last_marker_ <= reached_; }
  void release_uploads();

  Operation& operation_;
  Heap* heap_;
  std::shared_ptr<DeferredStream> stream_;
  Processor processor_;
  bool has_begun_ = false;
  std::uint64_t reached_ = 0;  ///< The stream's `markers_reached`, at the last `update`.
  std::optional<std::uint64_t> last_marker_;
  std::shared_ptr<Buffers> buffers_;    ///< Null after `close`.
  std::list<OutgoingLoan> loans_;       ///< Those that have not been returned.
  std::optional<PeerId> withdrawn_by_;  ///< A peer that has ended a loan while the GPU read it.
};

}  // namespace antiphon
