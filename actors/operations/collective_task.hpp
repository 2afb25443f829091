#pragma once

#include "actors/algorithms/executor.hpp"
#include "actors/operations/operation.hpp"
#include "actors/protocol/signature_check.hpp"
#include "transport/stored_frame.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace antiphon {

class ChunkedIo;
class Heap;

/// One signature check of a collective, and the schedule that follows it. The rank actor sets it
/// up, and lends it to a worker whenever it can advance. It has all the state of that work.
///
/// A small collective's data travels in the frames of the signature check, and it has its `plan`
/// from the start. A *chunked* collective runs its schedule when the check is done.
struct CollectiveTask {
  explicit CollectiveTask(CollectiveOperation& operation)
      : collective(&operation),
        members(*collective->members),
        check(members.barrier_pattern(), members.rank(), members.size(), collective->context,
              collective->signature),
        operands(&collective->operands),
        is_in_place(operands->in_place) {}

  /// Whether a task that `is_reusable` has the set-up that `next` needs.
  [[nodiscard]] bool can_run(const CollectiveOperation& next) const noexcept {
    return next.signature == check.header().signature && next.operands.in_place == is_in_place &&
           !next.gpu && !next.refusal && !next.operands.is_staged;
  }

  /// Reuses such a task for `next`. Its plan and its executor stay, as in one of MPI's
  /// persistent collectives.
  void restart(CollectiveOperation& next) noexcept {
    collective = &next;
    check.restart();
    backup.clear();
    is_exchanging_chunks = false;
    operands = &next.operands;
    if (executor) {
      executor->restart(*operands);
    }
  }

  /// The scratch memory that it has allocated.
  [[nodiscard]] std::size_t memory_bytes() const noexcept {
    return backup.capacity() + (executor ? executor->memory_bytes() : 0);
  }

  /// Whether the task waits for a peer's frame of the signature check, and not for a user's
  /// function.
  [[nodiscard]] bool waits_for_signature() const noexcept {
    return !check.is_done() && (arithmetic.custom == nullptr ||
                                arithmetic.custom->phase == CustomOperands::Phase::empty);
  }

  CollectiveOperation* collective;  ///< The front of its queue.
  const Members& members;
  SignatureCheck check;
  const Operands* operands;  ///< The collective's, unless the backend sets others.
  const bool is_in_place;

  // Set by the backend.
  std::shared_ptr<const void> operands_owner;  ///< Null for the collective's operands.
  Arithmetic arithmetic;
  std::optional<Plan> plan;
  bool is_chunked = false;
  bool is_exchanging_chunks = false;  ///< It is chunked, and its check is done.
  bool is_reusable = false;           ///< Its set-up depends only on the signature.
  /// Whether the input must be restored if the check finds that other ranks use GPU buffers.
  bool needs_backup = false;
  /// If set, peers may read the buffers in place, provided that they are in this heap. A staged
  /// collective takes the leases for CUDA IPC from it.
  Heap* zero_copy_heap = nullptr;
  bool suits_cma = false;  ///< Peers may read other buffers too, by CMA.

  // Set by the worker.
  std::optional<ScheduleExecutor> executor;
  std::shared_ptr<ChunkedIo> chunked_io;
  std::vector<std::byte> backup;
  std::optional<PeerId> missing_endpoint;  ///< The task is blocked until that peer is connected.
  /// If set, the task waits for something that sends no message, and can go on once this is true.
  std::function<bool()> poll_condition;
  bool has_unsent_frames = false;  ///< Some of its frames may not have left the process.
};

/// What has arrived for the collectives of one context. It is lent to the worker with the task.
struct CollectiveInbox {
  struct StoredSignature {
    PeerId peer;
    StoredFrame frame;
  };
  /// A chunk that was at the front of a link.
  struct PendingChunk {
    PeerId peer;
    std::uint64_t frame_number;
  };

  /// Oldest first. A peer can be only one task ahead, so there are at most two from each.
  std::vector<StoredSignature> signatures;
  std::vector<PendingChunk> chunks;
  /// The peers that will send no more chunks, each with the error for a task that needs one.
  std::map<PeerId, Error> gone_peers;
};

}  // namespace antiphon
