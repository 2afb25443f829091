#include "transport/shm/heap.hpp"

#include <antiphon/error.hpp>

#include "transport/secret.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <numeric>

namespace antiphon {
namespace {

constexpr std::size_t max_extent = std::size_t{1} << 62U;

std::size_t heap_header_bytes() noexcept { return round_up(sizeof(HeapHeader), page_bytes()); }

/// Throws unless `bytes` more fit in the machine and in the cgroup. The kernel would not refuse the
/// allocation: it would fill the memory, and then kill a process.
void check_memory(const Cgroup& cgroup, std::size_t bytes, std::size_t total_bytes) {
  // Reading the cgroup's files takes longer than a small allocation. So they are read once for each
  // `margin` bytes, and that much more must be free.
  constexpr std::size_t margin = mebibyte;
  static std::atomic<std::size_t> unchecked_bytes = margin;
  const char* limit = nullptr;
  if (bytes > static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes()) {
    limit = "this machine has";
  } else if (unchecked_bytes.fetch_add(bytes) + bytes < margin) {
    return;
  } else if (!cgroup.has_memory_for(bytes + margin)) {
    limit = "is left under the memory limit of this process's cgroup";
  }
  if (limit != nullptr) {
    throw Error(ErrorCode::resource_exhausted, "",
                fmt::format("`count` asks for {} bytes, more than {}", total_bytes, limit));
  }
  unchecked_bytes = 0;
}

/// Calls `commit(offset, size)` for successive pieces of an allocation, whose total size has been
/// checked. The rest is checked again after each piece, because other ranks in the same cgroup are
/// often allocating at the same time.
template <class Commit>
void commit_in_pieces(const Cgroup& cgroup, std::size_t bytes, Commit commit) {
  // Small enough to finish between a profiler's signals, each of which undoes an `fallocate`.
  constexpr std::size_t piece = 4 * mebibyte;
  for (std::size_t done = 0; done < bytes; done += piece) {
    if (done > 0) {
      check_memory(cgroup, bytes - done, bytes);
    }
    commit(done, std::min(piece, bytes - done));
  }
}

/// Retries after a signal. Returns whether it succeeded.
bool allocate_range(const Descriptor& file, int mode, std::size_t offset, std::size_t bytes) {
  while (fallocate(file.get(), mode, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

Lease::~Lease() {
  if (heap_ != nullptr) {
    heap_->end_lease(start_.slot);
  }
}

std::optional<Loan> Lease::lend(Bytes part) const noexcept {
  if (!contains(bytes_, part)) {
    return std::nullopt;
  }
  Loan loan = start_;
  loan.offset += address_of(part) - address_of(bytes_);
  loan.bytes = static_cast<std::uint32_t>(part.size());
  return loan;
}

Heap::Heap(const Cgroup& cgroup)
    : cgroup_(cgroup),
      file_(Descriptor::memory_file("antiphon-heap", heap_header_bytes())),
      header_(file_, 0, heap_header_bytes(), Mapping::Access::write),
      gaps_{{heap_header_bytes(), max_extent}},
      free_slots_(header().generations.size()),
      token_(random_number()) {
  header().owner = ProcessId::of_this_process(token_);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), std::uint16_t{0});
}

std::shared_ptr<void> Heap::allocate(std::size_t bytes) {
  if (bytes == 0) {
    return nullptr;
  }
  check_memory(cgroup_, bytes, bytes);
  bytes = round_up(bytes, page_bytes());
  Range range = reserve(bytes);
  const std::size_t offset = range.key();
  void* data = nullptr;
  try {
    check_file_size_limit(offset + bytes);
    commit_in_pieces(cgroup_, bytes, [&](std::size_t start, std::size_t size) {
      if (!allocate_range(file_, 0, offset + start, size)) {
        throw_system_error(fmt::format("allocate {} bytes of shared memory", bytes));
      }
    });
    Mapping mapping(file_, offset, bytes, Mapping::Access::write);
    data = mapping.data();
    const std::scoped_lock lock(mutex_);
    Block& block = blocks_[reinterpret_cast<std::uintptr_t>(data)];
    block.range.swap(range);
    block.mapping = std::move(mapping);
    header().extent.store(std::max<std::uint64_t>(header().extent.load(), offset + bytes));
  } catch (...) {
    release(std::move(range));
    throw;
  }
  std::shared_ptr<void> block(data,
                              [self = shared_from_this()](void* each) { self->deallocate(each); });
  copy_on_fork(data, bytes);
  return block;
}

std::shared_ptr<void> allocate_privately(std::size_t bytes, const Cgroup& cgroup) {
  if (bytes == 0) {
    return nullptr;
  }
  check_memory(cgroup, bytes, bytes);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw_system_error(fmt::format("allocate {} bytes", bytes));
  }
  std::shared_ptr<void> block(data, [bytes](void* each) { munmap(each, bytes); });
  // Touch every page, so that the cgroup counts this block when the next allocation is checked.
  commit_in_pieces(cgroup, bytes, [data, page = page_bytes()](std::size_t start, std::size_t size) {
    for (std::size_t at = start; at < start + size; at += page) {
      static_cast<std::byte*>(data)[at] = {};
    }
  });
  return block;
}

Heap::Range Heap::reserve(std::size_t bytes) {
  Gaps source{{0, bytes}};
  Range range = source.extract(source.begin());
  const std::scoped_lock lock(mutex_);
  Range gap =
      gaps_.extract(std::ranges::find_if(gaps_, [&](auto& each) { return each.second >= bytes; }));
  range.key() = gap.key();
  gap.key() += bytes;
  gap.mapped() -= bytes;
  if (gap.mapped() > 0) {
    gaps_.insert(std::move(gap));
  }
  return range;
}

void Heap::release(Range range) noexcept {
  // Frees the pages, so that they are zero when they are allocated again.
  allocate_range(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.key(), range.mapped());
  const std::scoped_lock lock(mutex_);
  auto gap = gaps_.insert(std::move(range)).position;
  if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == gap->first) {
    --gap;
  }
  for (auto next = std::next(gap); next != gaps_.end() && gap->first + gap->second == next->first;
       next = gaps_.erase(next)) {
    gap->second += next->second;
  }
}

void Heap::deallocate(void* data) noexcept {
  if (fork_guard_.is_forked_child()) {
    return;  // The file is shared with the parent, whose pages a forked child must not free.
  }
  stop_copy_on_fork(data);
  std::unique_lock lock(mutex_);
  const auto node = blocks_.extract(reinterpret_cast<std::uintptr_t>(data));
  lock.unlock();
  release(std::move(node.mapped().range));
}

std::optional<Lease> Heap::lease(Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(address_of(bytes));
  if (after == blocks_.begin()) {
    return std::nullopt;
  }
  const auto& [address, block] = *std::prev(after);
  if (!contains({block.mapping.data(), block.mapping.size()}, bytes)) {
    return std::nullopt;
  }
  return start_lease(bytes, {.offset = block.range.key() + (address_of(bytes) - address)});
}

std::optional<Lease> Heap::lease_for_cma(Bytes bytes) {
  if (!is_readable_by_cma(header().owner, bytes)) {
    return std::nullopt;
  }
  const std::scoped_lock lock(mutex_);
  return start_lease(bytes, {.offset = address_of(bytes), .uses_cma = 1});
}

std::optional<Lease> Heap::lease_for_cuda_ipc(Bytes bytes, std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  return start_lease(bytes, {.offset = offset});
}

std::optional<Lease> Heap::start_lease(Bytes bytes, Loan start) noexcept {
  if (free_slots_.empty()) {
    return std::nullopt;
  }
  start.slot = free_slots_.back();
  free_slots_.pop_back();
  start.generation = header().generations[start.slot].load(std::memory_order_relaxed);
  return Lease(*this, bytes, start);
}

void Heap::end_lease(std::uint16_t slot) noexcept {
  header().generations[slot].fetch_add(1);
  // The owner's later writes to the buffer must not become visible before the new generation.
  std::atomic_thread_fence(std::memory_order_release);
  const std::scoped_lock lock(mutex_);
  free_slots_.push_back(slot);
}

PeerHeap::PeerHeap(const Descriptor& file)
    : mapping_(file, 0, heap_header_bytes(), Mapping::Access::read) {}

bool PeerHeap::can_use_cma() noexcept {
  is_cma_refused_ = is_cma_refused_ || read_process_memory(header().owner, 0, {}) != 0;
  return !is_cma_refused_;
}

Bytes PeerHeap::borrow(const Loan& loan, MutableBytes place) {
  const std::uint64_t extent = header().extent.load();
  const bool is_in_bounds = loan.uses_cma != 0
                                ? loan.bytes == place.size()
                                : loan.offset <= extent && loan.bytes <= extent - loan.offset;
  if (loan.slot >= header().generations.size() || !is_in_bounds) {
    throw Error(ErrorCode::system, "", "a peer sent an invalid reference to its memory");
  }
  if (loan.uses_cma != 0) {
    return copy_by_cma(loan, place);
  }
  if (loan.offset + loan.bytes > mapping_.size()) {
    mapping_.grow(extent);
  }
  return {mapping_.data() + loan.offset, loan.bytes};
}

// The owner may unmap its memory as soon as its lease has ended. That is no error of this rank's.
Bytes PeerHeap::copy_by_cma(const Loan& loan, MutableBytes place) {
  const int error = read_process_memory(header().owner, loan.offset, place);
  has_peer_exited_ = has_peer_exited_ || error == ESRCH;
  if (error != 0 && still_valid(loan)) {
    throw_system_error("read the buffer of a rank on this host", error);
  }
  return place;
}

bool PeerHeap::still_valid(const Loan& loan) const noexcept {
  std::atomic_thread_fence(std::memory_order_acquire);
  return (loan.uses_cma == 0 || !has_peer_exited_) &&
         header().generations[loan.slot].load(std::memory_order_relaxed) == loan.generation;
}

}  // namespace antiphon
