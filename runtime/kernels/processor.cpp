#include "runtime/kernels/processor.hpp"

#include "runtime/kernels/deferred_stream.hpp"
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

Processor::Processor(DeferredStream& stream) noexcept
    : gpu_(&stream.gpu()), stream_(gpu_->staging_stream()), deferred_(&stream) {}

template <class Command>
void Processor::enqueue(Command command) const {
  deferred_ != nullptr ? deferred_->push([command, self = *this] { command(self); })
                       : command(*this);
}

template <class Byte>
Byte* Processor::resolve(Byte* address) const noexcept {
  return deferred_ != nullptr ? deferred_->resolve(address) : address;
}

void Processor::copy_on_gpu(std::byte* to, Bytes from) const {
  enqueue([=](const Processor& self) {
    self.gpu_->copy(self.stream_, self.resolve(to), {self.resolve(from.data()), from.size()});
  });
}

void Processor::combine(DataType type, RedOpType op, GpuKernels::Output out, GpuKernels::Input a,
                        GpuKernels::Input b, std::size_t count, double scale) const {
  enqueue([=](const Processor& self) {
    self.gpu_->kernels().combine(self.stream_, type, op, {self.resolve(out.data), out.form},
                                 {self.resolve(a.data), a.form}, {self.resolve(b.data), b.form},
                                 count, scale);
  });
}

void Processor::prepare(DataType type, std::byte* partial, const std::byte* input,
                        std::size_t count, const Number& factor) const {
  enqueue([=](const Processor& self) {
    self.gpu_->kernels().prepare(self.stream_, type, self.resolve(partial), self.resolve(input),
                                 count, factor);
  });
}

void Processor::finish(DataType type, RedOpType op, std::byte* output, GpuKernels::Input from,
                       std::size_t count, double divisor) const {
  enqueue([=](const Processor& self) {
    self.gpu_->kernels().finish(self.stream_, type, op, self.resolve(output),
                                {self.resolve(from.data), from.form}, count, divisor);
  });
}

void Processor::fill(MutableBytes bytes, std::uint64_t pattern) const {
  enqueue([=](const Processor& self) {
    self.gpu_->kernels().fill(self.stream_, {self.resolve(bytes.data()), bytes.size()}, pattern);
  });
}

void Processor::zero(MutableBytes bytes) const {
  if (gpu_ != nullptr) {
    fill(bytes, 0);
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
  if (to.count == 1) {
    copy(to.first, {from.first, from.width});
    return;
  }
  enqueue([=](const Processor& self) {
    const auto resolved = [&](Region::Rows rows) {
      rows.first = self.resolve(rows.first);
      return rows;
    };
    self.gpu_->kernels().copy_rows(self.stream_, resolved(to), resolved(from));
  });
}

void Processor::Memory::allocate(const Processor& processor, std::size_t bytes) {
  Gpu* const gpu = processor.gpu();
  DeferredStream* const deferred = processor.deferred();
  memory_ = {deferred != nullptr ? deferred->allocate(bytes)
             : gpu != nullptr    ? gpu->allocate_async(processor.stream(), bytes)
                                 : new std::byte[bytes],
             {processor}};
  capacity_ = bytes;
}

void Processor::Memory::Free::operator()(std::byte* memory) const noexcept {
  if (processor.gpu() == nullptr) {
    delete[] memory;
  } else if (processor.deferred() == nullptr) {  // A deferred stream frees its memory itself.
    processor.gpu()->free_async(processor.stream(), memory);
  }
}

void read_and_wait(const ConstBuffer& buffer, MutableBytes to) {
  if (!is_on_gpu(buffer)) {
    Region(buffer).read(0, to);
    return;
  }
  through_pinned(buffer, [&](const Processor& processor, std::size_t offset, MutableBytes pinned) {
    processor.read(Region(buffer), offset, pinned);
    processor.gpu()->synchronize(processor.stream());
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
    processor.gpu()->synchronize(processor.stream());
  });
}

}  // namespace antiphon
