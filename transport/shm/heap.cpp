#include "transport/shm/heap.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/insist.hpp"

#include <fmt/core.h>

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

std::size_t header_bytes() noexcept { return round_up(sizeof(HeapHeader), page_bytes()); }

// The kernel would not refuse: it would fill the memory, and then kill some process.
void check_physical_memory(std::size_t bytes) {
  if (bytes > static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes()) {
    throw Error(ErrorCode::resource_exhausted, "",
                fmt::format("`count` asks for {} bytes, more than this machine has", bytes));
  }
}

int allocate_range(const Descriptor& file, int mode, std::size_t offset, std::size_t bytes) {
  // In pieces, since a signal undoes the call that it interrupts, and a profiler's come often.
  constexpr std::size_t piece = 4 * mebibyte;
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t length = std::min(piece, bytes - done);
    if (fallocate(file.get(), mode, static_cast<off_t>(offset + done),
                  static_cast<off_t>(length)) == 0) {
      done += length;
    } else if (errno != EINTR) {
      return -1;
    }
  }
  return 0;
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

Heap::Heap()
    : file_(Descriptor::memory_file("antiphon-heap", header_bytes())),
      header_(file_, 0, header_bytes(), Mapping::Access::write),

      gaps_{{header_bytes(), max_extent}},
      free_slots_(header().generations.size()) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0U);
}

std::shared_ptr<void> Heap::allocate(std::size_t bytes) {
  if (bytes == 0) {
    return nullptr;
  }
  check_physical_memory(bytes);
  bytes = round_up(bytes, page_bytes());
  const std::size_t offset = reserve(bytes);
  void* data = nullptr;
  try {
    check_file_size_limit(offset + bytes);
    if (allocate_range(file_, 0, offset, bytes) != 0) {
      throw_system_error(fmt::format("allocate {} bytes of shared memory", bytes));
    }
    Mapping mapping(file_, offset, bytes, Mapping::Access::write);
    data = mapping.data();
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(reinterpret_cast<std::uintptr_t>(data), Block{offset, std::move(mapping)});
    header().extent.store(std::max<std::uint64_t>(header().extent.load(), offset + bytes));
  } catch (...) {
    give_back(offset, bytes);
    throw;
  }
  std::shared_ptr<void> block(data,
                              [self = shared_from_this()](void* each) { self->deallocate(each); });
  copy_for_children(data, bytes);
  return block;
}

std::shared_ptr<void> allocate_privately(std::size_t bytes) {
  if (bytes == 0) {
    return nullptr;
  }
  check_physical_memory(bytes);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw_system_error(fmt::format("allocate {} bytes", bytes));
  }
  return {data, [bytes](void* block) { munmap(block, bytes); }};
}

std::size_t Heap::reserve(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  auto gap =
      gaps_.extract(std::ranges::find_if(gaps_, [&](auto& each) { return each.second >= bytes; }));
  const std::size_t offset = gap.key();
  gap.key() += bytes;
  gap.mapped() -= bytes;
  if (gap.mapped() > 0) {
    gaps_.insert(std::move(gap));
  }
  return offset;
}

void Heap::give_back(std::size_t offset, std::size_t bytes) {
  // Frees the pages, and makes the next allocation of them zero.
  allocate_range(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
  const std::scoped_lock lock(mutex_);
  auto gap = insist([&] { return gaps_.emplace(offset, bytes).first; });
  if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) {
    --gap;
  }
  for (auto next = std::next(gap); next != gaps_.end() && gap->first + gap->second == next->first;
       next = gaps_.erase(next)) {
    gap->second += next->second;
  }
}

void Heap::deallocate(void* data) noexcept {
  if (fork_guard_.is_forked_child()) {
    return;  // The file is the parent's, whose pages a forked child must not wipe.
  }
  stop_copying_for_children(data);
  std::unique_lock lock(mutex_);
  const auto node = blocks_.extract(reinterpret_cast<std::uintptr_t>(data));
  lock.unlock();
  give_back(node.mapped().offset, node.mapped().mapping.size());
}

std::optional<Lease> Heap::lease(Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(address_of(bytes));
  if (after == blocks_.begin() || free_slots_.empty()) {
    return std::nullopt;
  }
  const auto& [address, block] = *std::prev(after);
  if (!contains({block.mapping.data(), block.mapping.size()}, bytes)) {
    return std::nullopt;
  }
  const std::uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  return Lease(*this, bytes,
               {.offset = block.offset + (address_of(bytes) - address),
                .slot = slot,
                .generation = header().generations[slot].load(std::memory_order_relaxed)});
}

void Heap::end_lease(std::uint32_t slot) noexcept {
  header().generations[slot].fetch_add(1);
  // No write that follows may become visible before the new generation does.
  std::atomic_thread_fence(std::memory_order_release);
  const std::scoped_lock lock(mutex_);
  free_slots_.push_back(slot);
}

PeerHeap::PeerHeap(const Descriptor& file)
    : mapping_(file, 0, header_bytes(), Mapping::Access::read) {}

Bytes PeerHeap::borrow(const Loan& loan) {
  const auto& header = mapping_.at<const HeapHeader>(0);
  const std::uint64_t extent = header.extent.load();
  if (loan.slot >= header.generations.size() || loan.offset > extent ||
      loan.bytes > extent - loan.offset) {
    throw Error(ErrorCode::system, "", "a peer lent memory that is not in its heap");
  }
  if (loan.offset + loan.bytes > mapping_.size()) {
    mapping_.grow(extent);
  }
  return {mapping_.data() + loan.offset, loan.bytes};
}

bool PeerHeap::still_valid(const Loan& loan) const noexcept {
  std::atomic_thread_fence(std::memory_order_acquire);
  const auto& generation = mapping_.at<const HeapHeader>(0).generations[loan.slot];
  return generation.load(std::memory_order_relaxed) == loan.generation;
}

}  // namespace antiphon
