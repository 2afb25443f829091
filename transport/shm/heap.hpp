#pragma once

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/cgroup.hpp"
#include "runtime/system/fork.hpp"
#include "runtime/system/posix.hpp"
#include "transport/frame.hpp"
#include "transport/shm/cma.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace antiphon {

/// The start of a heap's file.
struct HeapHeader {
  static constexpr std::size_t lease_slots = 511;

  /// The size of the file in use. It never shrinks.
  std::atomic<std::uint64_t> extent;
  ProcessId owner;
  /// For each lease slot, the number of leases that have ended in that slot.
  std::array<std::atomic<std::uint64_t>, lease_slots> generations;
};

class Heap;

/// Permission for peers to read a buffer. The owner can end the lease without waiting for its
/// readers: as with a sequence lock, a reader checks after reading that the lease was still valid.
class Lease {
 public:
  Lease(Lease&& other) noexcept
      : heap_(std::exchange(other.heap_, nullptr)), bytes_(other.bytes_), start_(other.start_) {}
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  /// A loan of `part`, or nothing if the lease does not cover `part`.
  [[nodiscard]] std::optional<Loan> lend(Bytes part) const noexcept;

 private:
  friend Heap;
  Lease(Heap& heap, Bytes bytes, const Loan& start) noexcept
      : heap_(&heap), bytes_(bytes), start_(start) {}

  Heap* heap_;
  Bytes bytes_;
  Loan start_;
};

/// The memory behind `Runtime::allocate`: one memory file, which peers map read-only. Thread-safe.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  /// `cgroup` limits the allocations, and must outlive the heap.
  explicit Heap(const Cgroup& cgroup = Cgroup::of_this_process());

  [[nodiscard]] const Descriptor& file() const noexcept { return file_; }

  /// Allocates whole zeroed pages. The result keeps the heap alive. Throws `Error`.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes);
  /// Returns nothing unless `bytes` lie within one allocation and a lease slot is free.
  [[nodiscard]] std::optional<Lease> lease(Bytes bytes);
  /// A lease on any other memory of this process, for peers that `can_use_cma`. Returns nothing
  /// unless the kernel can read `bytes` and a lease slot is free.
  [[nodiscard]] std::optional<Lease> lease_for_cma(Bytes bytes);
  /// A lease on device memory, which is at `offset` in what peers have mapped by CUDA IPC.
  [[nodiscard]] std::optional<Lease> lease_for_cuda_ipc(Bytes bytes, std::uint64_t offset);

 private:
  friend Lease;

  using Gaps = std::map<std::size_t, std::size_t>;
  /// An offset and a size in the file. It is a map node so that `release` need not allocate.
  using Range = Gaps::node_type;

  struct Block {
    Range range;
    Mapping mapping;
  };

  Range reserve(std::size_t bytes);
  void release(Range range) noexcept;
  void deallocate(void* data) noexcept;
  /// The caller sets only the `offset` and `uses_cma` of `start`, and has locked `mutex_`.
  std::optional<Lease> start_lease(Bytes bytes, Loan start) noexcept;
  void end_lease(std::uint16_t slot) noexcept;
  [[nodiscard]] HeapHeader& header() const noexcept { return header_.at<HeapHeader>(0); }

  const Cgroup& cgroup_;
  Descriptor file_;
  Mapping header_;
  const ForkGuard fork_guard_;
  std::mutex mutex_;
  std::map<std::uintptr_t, Block> blocks_;  ///< By address.
  Gaps gaps_;  ///< The sizes of the free ranges, by offset. The last range is unbounded.
  std::vector<std::uint16_t> free_slots_;
  const std::uint64_t token_;  ///< For `ProcessId`.
};

/// Like `Heap::allocate`, but no peer can read the memory. For ranks without shared memory.
[[nodiscard]] std::shared_ptr<void> allocate_privately(
    std::size_t bytes, const Cgroup& cgroup = Cgroup::of_this_process());

/// Reads the loans of another rank: through a read-only mapping of its heap, which grows to cover
/// each loan, or by CMA.
class PeerHeap {
 public:
  explicit PeerHeap(const Descriptor& file);

  /// Whether the kernel lets this process read the peer's memory now. Either process can lose that
  /// right, as by changing its user. Once refused, this does not ask again.
  [[nodiscard]] bool can_use_cma() noexcept;

  /// The bytes of `loan`. The span is valid until the next call. A loan that `uses_cma` is copied
  /// to `place`, which must have its size. Throws `Error`.
  [[nodiscard]] Bytes borrow(const Loan& loan, MutableBytes place = {});
  /// Whether the loan's lease was still valid during all reads so far.
  [[nodiscard]] bool still_valid(const Loan& loan) const noexcept;

 private:
  [[nodiscard]] const HeapHeader& header() const noexcept {
    return mapping_.at<const HeapHeader>(0);
  }
  Bytes copy_by_cma(const Loan& loan, MutableBytes place);

  Mapping mapping_;
  bool is_cma_refused_ = false;
  bool has_peer_exited_ = false;  ///< A read has found that the peer's process is gone.
};

}  // namespace antiphon
