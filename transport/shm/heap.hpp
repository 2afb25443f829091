#pragma once

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/fork.hpp"
#include "runtime/system/posix.hpp"

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace antiphon {

/// Names bytes in a rank's heap that a peer may read, for as long as a lease lasts.
struct Loan {
  std::uint64_t offset = 0;
  std::uint32_t bytes = 0;
  std::uint32_t slot = 0;
  std::uint64_t generation = 0;
};

/// The start of a heap's file.
struct HeapHeader {
  /// How far the file reaches. It never shrinks.
  std::atomic<std::uint64_t> extent;
  /// For each slot, how many leases have ended there.
  std::array<std::atomic<std::uint64_t>, 511> generations;
};

class Heap;

/// Lets peers read a buffer. When it ends they can tell, so the owner need not wait for them: a
/// reader checks afterwards that the lease outlasted its read, as with a sequence lock.
class Lease {
 public:
  Lease(Lease&& other) noexcept
      : heap_(std::exchange(other.heap_, nullptr)), bytes_(other.bytes_), start_(other.start_) {}
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  /// The loan of `part`, if the lease covers it.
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
  Heap();

  [[nodiscard]] const Descriptor& file() const noexcept { return file_; }

  /// Zeroed whole pages, which keep the heap alive. Throws `Error`.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes);
  /// Empty unless `bytes` lie within one allocation and a slot is free.
  [[nodiscard]] std::optional<Lease> lease(Bytes bytes);

 private:
  friend Lease;

  struct Block {
    std::size_t offset;
    Mapping mapping;
  };

  std::size_t reserve(std::size_t bytes);
  void give_back(std::size_t offset, std::size_t bytes);
  void deallocate(void* data) noexcept;
  void end_lease(std::uint32_t slot) noexcept;
  [[nodiscard]] HeapHeader& header() const noexcept { return header_.at<HeapHeader>(0); }

  Descriptor file_;
  Mapping header_;
  const ForkGuard fork_guard_;
  std::mutex mutex_;
  std::map<std::uintptr_t, Block> blocks_;   ///< By address.
  std::map<std::size_t, std::size_t> gaps_;  ///< Sizes by offset. The last has no end.
  std::vector<std::uint32_t> free_slots_;
};

/// What `Heap::allocate` gives, but that no peer can read: for where there is no shared memory.
[[nodiscard]] std::shared_ptr<void> allocate_privately(std::size_t bytes);

/// Another rank's heap, mapped as far as its loans have reached.
class PeerHeap {
 public:
  explicit PeerHeap(const Descriptor& file);

  /// The bytes on loan, valid until the next call. Throws `Error`.
  [[nodiscard]] Bytes borrow(const Loan& loan);
  /// Whether the owner still stood by `loan` when everything read so far was read.
  [[nodiscard]] bool still_valid(const Loan& loan) const noexcept;

 private:
  Mapping mapping_;
};

}  // namespace antiphon
