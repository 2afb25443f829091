#include "runtime/kernels/deferred_stream.hpp"

#include <antiphon/error.hpp>

#include "runtime/futures/completion_pool.hpp"
#include "runtime/kernels/gpu_thread.hpp"
#include "runtime/loop/backoff.hpp"

#include <bit>
#include <utility>

namespace antiphon {
namespace {

// A placeholder has the top bit, which no real address has, then the number of its allocation, and
// then an offset.
constexpr std::uintptr_t placeholder_bit = std::uintptr_t{1} << 63U;
constexpr std::uintptr_t placeholder_spacing = std::uintptr_t{1} << 40U;

}  // namespace

void DeferredStream::push(Command command) {
  std::unique_lock lock(mutex_);
  if (is_cancelled_ || failure_) {
    return;
  }
  commands_.push_back(std::move(command));
  if (!std::exchange(is_submitted_, true)) {
    lock.unlock();
    gpu_.thread().submit(shared_from_this());
  }
}

void DeferredStream::run() noexcept {
  const std::scoped_lock running(command_mutex_);
  std::unique_lock lock(mutex_);
  while (!commands_.empty()) {
    const Command command = std::move(commands_.front());
    commands_.pop_front();
    lock.unlock();
    try {
      command();
      lock.lock();
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
      commands_.clear();
    }
  }
  is_submitted_ = false;
}

std::byte* DeferredStream::allocate(std::size_t bytes) {
  push([this, bytes] { allocations_.emplace_back(gpu_, gpu_.staging_stream(), bytes); });
  return std::bit_cast<std::byte*>(placeholder_bit + (allocations_queued_++ * placeholder_spacing));
}

std::byte* DeferredStream::find_allocation(const std::byte* address) const noexcept {
  const auto bits = std::bit_cast<std::uintptr_t>(address);
  if (bits < placeholder_bit) {
    return nullptr;
  }
  return allocations_[(bits - placeholder_bit) / placeholder_spacing].data() +
         (bits % placeholder_spacing);
}

void DeferredStream::free_all() {
  if (std::exchange(allocations_queued_, 0) > 0) {
    push([this] { allocations_.clear(); });
  }
}

std::optional<Pinned> DeferredStream::try_pinned(std::size_t bytes) {
  // The marker is read first. Once it is reached, the memory before it is in the pool.
  const bool is_allocating = markers_reached() < pinned_marker_;
  auto memory = Pinned::reuse(gpu_, bytes);
  if (!memory && !is_allocating) {
    push([this, bytes] { const Pinned left_in_pool(gpu_, bytes); });
    pinned_marker_ = mark();
  }
  return memory;
}

std::uint64_t DeferredStream::mark() {
  push([this] {
    const Marker marker = gpu_.mark(gpu_.staging_stream());
    const std::scoped_lock lock(mutex_);
    markers_.push_back(marker);
  });
  return ++markers_queued_;
}

std::uint64_t DeferredStream::markers_reached() {
  const std::scoped_lock lock(mutex_);
  if (failure_) {
    std::rethrow_exception(failure_);
  }
  if (is_cancelled_) {
    throw Error(ErrorCode::cancelled, "", "the work on the GPU was cancelled");
  }
  for (; !markers_.empty() && markers_.front().is_reached(); ++markers_reached_) {
    markers_.pop_front();
  }
  return markers_reached_;
}

void DeferredStream::wait_for_markers(std::uint64_t count) {
  const CompletionPool::Blocked blocked(/*indefinitely=*/false);
  for (const Backoff backoff; markers_reached() < count;) {
    backoff.pause();
  }
}

void DeferredStream::cancel() noexcept {
  const std::scoped_lock lock(mutex_);
  is_cancelled_ = true;
  commands_.clear();
}

void DeferredStream::close() noexcept try {
  std::unique_lock no_command_is_running(command_mutex_);
  allocations_.clear();
  no_command_is_running.unlock();
  gpu_.mark(gpu_.staging_stream()).wait();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device has stopped
}

}  // namespace antiphon
