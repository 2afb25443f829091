#include "runtime/kernels/gpu.hpp"

#include <antiphon/error.hpp>

#include "runtime/futures/completion_pool.hpp"
#include "runtime/loop/backoff.hpp"

#include <bit>

namespace antiphon {

template <class Make>
Gpu::Pool::Handle Gpu::Pool::take(Make make) {
  std::unique_lock lock(mutex_);
  if (unused_.empty()) {
    lock.unlock();
    return {make(), {this}};
  }
  Handle handle(unused_.back(), {this});
  unused_.pop_back();
  return handle;
}

void Gpu::Pool::Release::operator()(void* handle) const noexcept try {
  const std::scoped_lock lock(pool->mutex_);
  pool->unused_.push_back(handle);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the handle is just not reused
}

Stream Gpu::staging_stream() {
  const std::scoped_lock lock(mutex_);
  if (staging_stream_ == nullptr) {
    staging_stream_ = make_stream();
  }
  return {staging_stream_};
}

Event::Event(Gpu& gpu, Stream stream)
    : gpu_(&gpu), handle_(gpu.events_.take([&] { return gpu.make_event(); })) {
  gpu.record(handle_.get(), stream);
}

void Event::wait() const {
  const CompletionPool::Blocked blocked(/*indefinitely=*/false);
  for (const Backoff backoff; !is_complete();) {
    backoff.pause();
  }
}

// Nothing on this path allocates host memory, except to describe a failure of the device.
void wait_for_work(Gpu& gpu, Stream stream) noexcept try {
  Event(gpu, stream).wait();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call reports it
}

Pinned::Pinned(Gpu& gpu, std::size_t bytes) : bytes_(bytes) {
  const std::size_t capacity = std::bit_ceil(std::max(bytes, 4 * kibibyte));
  handle_ = gpu.pinned_[static_cast<std::size_t>(std::countr_zero(capacity))].take(
      [&] { return gpu.make_pinned(capacity); });
}

SideStream::SideStream(Gpu& gpu) : handle_(gpu.streams_.take([&] { return gpu.make_stream(); })) {}

}  // namespace antiphon
