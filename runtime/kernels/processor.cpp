#include "runtime/kernels/processor.hpp"

#include "runtime/kernels/gpu_registry.hpp"

#include <algorithm>

namespace antiphon {
namespace {

/// Calls `visit(scattered, packed)` for each set of rows in a part of `region`, and the matching
/// rows of the contiguous `copy`.
template <class Visit>
void for_all_rows(const Region& region, std::size_t offset, Bytes copy, Visit visit) {
  auto* next = const_cast<std::byte*>(copy.data());  // NOLINT(*-const-cast): as in a region
  for (const Region::Rows& rows : region.rows(offset, copy.size())) {
    visit(rows, Region::Rows{next, rows.width, rows.width, rows.count});
    next += rows.width * rows.count;
  }
}

/// Calls `move(processor, offset, pinned)` for each chunk of `buffer`, with a pinned bounce buffer.
template <class Move>
void through_pinned(const ConstBuffer& buffer, Move move) {
  Gpu& gpu = gpu_at(buffer.device());
  const std::size_t total = buffer.size_bytes();
  constexpr std::size_t max_pinned_bytes = 4 * mebibyte;  // A bound, and not tuned.
  const Pinned pinned(gpu, std::min(total, max_pinned_bytes));
  for (std::size_t done = 0; done < total; done += pinned.bytes().size()) {
    move(Processor(gpu, buffer.stream()), done,
         pinned.bytes().first(std::min(pinned.bytes().size(), total - done)));
  }
}

}  // namespace

void Processor::zero(MutableBytes bytes) const {
  if (gpu_ != nullptr) {
    gpu_->kernels().fill(stream_, bytes, 0);
  } else {
    std::ranges::fill(bytes, std::byte{0});
  }
}

void Processor::read(const Region& region, std::size_t offset, MutableBytes to) const {
  if (gpu_ == nullptr) {
    region.read(offset, to);
    return;
  }
  for_all_rows(region, offset, to,
               [this](auto scattered, auto packed) { copy_rows(packed, scattered); });
}

void Processor::write(const Region& region, std::size_t offset, Bytes from) const {
  if (gpu_ == nullptr) {
    region.write(offset, from);
    return;
  }
  for_all_rows(region, offset, from,
               [this](auto scattered, auto packed) { copy_rows(scattered, packed); });
}

void Processor::copy_rows(const Region::Rows& to, const Region::Rows& from) const {
  to.count == 1 ? copy(to.first, {from.first, from.width})
                : gpu_->kernels().copy_rows(stream_, to, from);
}

void Processor::Memory::allocate(const Processor& processor, std::size_t bytes) {
  Gpu* const gpu = processor.gpu();
  memory_ = {gpu != nullptr ? gpu->allocate_async(processor.stream(), bytes) : new std::byte[bytes],
             {processor}};
  capacity_ = bytes;
}

void Processor::Memory::Free::operator()(std::byte* memory) const noexcept {
  if (Gpu* const gpu = processor.gpu()) {
    gpu->free_async(processor.stream(), memory);
  } else {
    delete[] memory;
  }
}

void read_and_wait(const ConstBuffer& buffer, MutableBytes to) {
  if (!is_on_gpu(buffer)) {
    Region(buffer).read(0, to);
    return;
  }
  through_pinned(buffer, [&](const Processor& processor, std::size_t offset, MutableBytes pinned) {
    processor.read(Region(buffer), offset, pinned);
    Event(*processor.gpu(), processor.stream()).wait();
    copy_bytes(&to[offset], pinned);
  });
}

void write_and_wait(const Buffer& buffer, Bytes from) {
  if (!is_on_gpu(buffer)) {
    Region(buffer).write(0, from);
    return;
  }
  through_pinned(buffer, [&](const Processor& processor, std::size_t offset, MutableBytes pinned) {
    copy_bytes(pinned.data(), from.subspan(offset, pinned.size()));
    processor.write(Region(buffer), offset, pinned);
    Event(*processor.gpu(), processor.stream()).wait();
  });
}

}  // namespace antiphon
