#include "runtime/kernels/gpu.hpp"

#include <antiphon/error.hpp>

#include "runtime/futures/completion_pool.hpp"
#include "runtime/kernels/gpu_kernels.hpp"
#include "runtime/kernels/gpu_thread.hpp"
#include "runtime/kernels/ipc_memory.hpp"
#include "runtime/kernels/marker_table.hpp"
#include "runtime/loop/backoff.hpp"
#include "runtime/system/hash.hpp"

#include <bit>

namespace antiphon {
namespace {

/// The GPU of this thread's innermost `Gpu::Current`.
thread_local const Gpu* current_gpu = nullptr;

struct PointerAttributes {
  /// Whether the memory belongs to one device. Managed memory does not.
  [[nodiscard]] bool has_owner() const noexcept {
    return memory_type == cuda::MemoryType::device && is_managed == 0;
  }

  cuda::MemoryType memory_type = cuda::MemoryType::unknown;
  const void* device_pointer = nullptr;
  unsigned is_managed = 0;
  int device_index = 0;
};

PointerAttributes attributes_of(const void* address) {
  using enum cuda::PointerAttribute;
  PointerAttributes found;
  std::array names{memory_type, device_pointer, is_managed, device_index};
  std::array<void*, names.size()> values{&found.memory_type,
                                         static_cast<void*>(&found.device_pointer),
                                         &found.is_managed, &found.device_index};
  const cuda::Driver& driver = cuda::driver();
  driver.check(driver.pointer_attributes(names.size(), names.data(), values.data(), address),
               "cuPointerGetAttributes");
  return found;
}

/// The logarithm of the size in which pinned memory for `bytes` is allocated.
std::size_t size_class_of(std::size_t bytes) noexcept {
  return std::bit_width(std::max(bytes, 4 * kibibyte) - 1);
}

}  // namespace

int device_index_of(const void* address) {
  if (const auto attributes = address != nullptr ? attributes_of(address) : PointerAttributes();
      attributes.has_owner()) {
    return attributes.device_index;
  }
  int index = 0;
  return cuda::driver().current_device(&index) == cuda::Result::success ? index : 0;
}

// Markers.

bool Marker::is_reached() const {
  // The comparison is cyclic, like that of cuStreamWaitValue32.
  if (static_cast<std::int32_t>(word_->load(std::memory_order_acquire) - value_) >= 0) {
    return true;
  }
  gpu_->driver_.check(gpu_->failure_, "work on the GPU");
  return false;
}

void Marker::wait() const {
  const CompletionPool::Blocked blocked(/*indefinitely=*/false);
  for (const Backoff backoff; !is_reached();) {
    backoff.pause();
  }
}

// CUDA cannot see this dependency, and so cannot schedule around it. That is safe because the write
// was enqueued first: the stream never waits for work that is behind it in a hardware queue.
void Marker::make_stream_wait(Stream stream) const {
  if (!is_reached()) {
    const Gpu::Current current(*gpu_);
    gpu_->driver_.check(gpu_->driver_.wait_value(stream.handle, word_, value_, 0),
                        "cuStreamWaitValue32");
  }
}

// Guards.

// The runtime API's cudaSetDevice cannot restore a thread that had no current device: setting
// device 0 would create a context on that device.
Gpu::Current::Current(Gpu& gpu) : outer_(current_gpu) {
  if (outer_ != &gpu) {
    cuda::Context context = nullptr;
    gpu.driver_.check(gpu.driver_.current_context(&context), "cuCtxGetCurrent");
    if (context != gpu.context_) {
      gpu.driver_.check(gpu.driver_.push_context(gpu.context_), "cuCtxPushCurrent");
      has_pushed_ = true;
    }
    current_gpu = &gpu;
  }
}

Gpu::Current::~Current() {
  if (cuda::Context popped = nullptr; has_pushed_) {
    current_gpu->driver_.pop_context(&popped);
  }
  current_gpu = outer_;
}

Gpu::RelaxedCaptureMode::RelaxedCaptureMode() {
  cuda::driver().exchange_capture_mode(&other_mode_);
}

Gpu::RelaxedCaptureMode::~RelaxedCaptureMode() {
  cuda::driver().exchange_capture_mode(&other_mode_);
}

// The device.

Gpu::Gpu(int index, MakeKernels make_kernels)
    : driver_(cuda::driver()),
      index_(index),
      markers_(std::make_unique<MarkerTable>()),
      ipc_pool_(std::make_unique<IpcPool>(*this)) {
  const RelaxedCaptureMode relaxed;
  int handle = 0;
  cuda::Uuid uuid{};
  driver_.check(driver_.device_at(&handle, index), "cuDeviceGet");
  driver_.check(driver_.device_uuid(&uuid, handle), "cuDeviceGetUuid");
  identity_ = hash_combine(uuid[0], uuid[1]);
  driver_.check(driver_.retain_primary_context(&context_, handle), "cuDevicePrimaryCtxRetain");
  const Current current(*this);
  make_scratch_pool();
  staging_stream_ = {make_stream()};
  static_cast<void>(mark(staging_stream_));  // Allocates the first markers.
  kernels_ = make_kernels(*this);
  thread_ = std::make_unique<GpuThread>(*this, [this] { check_for_failure(); });
}

Gpu::~Gpu() = default;

// The pool is private, so that the options of the program's pool stay unchanged.
void Gpu::make_scratch_pool() {
  const cuda::PoolProperties properties{.device_index = index_};
  driver_.check(driver_.create_pool(&scratch_pool_, &properties), "cuMemPoolCreate");
  const auto set = [this](cuda::PoolAttribute attribute, auto value) {
    driver_.check(driver_.set_pool_attribute(scratch_pool_, attribute, &value),
                  "cuMemPoolSetAttribute");
  };
  // The most that an idle pool keeps. Not tuned.
  set(cuda::PoolAttribute::release_threshold, std::uint64_t{256 * mebibyte});
  // To reuse memory, the pool could otherwise make a stream wait for another stream, which may be
  // waiting for a peer.
  set(cuda::PoolAttribute::allow_internal_dependencies, 0);
}

void Gpu::check_for_failure() noexcept {
  if (failure_ == cuda::Result::success && !markers_->are_all_written()) {
    const cuda::Result result = driver_.query_stream(staging_stream_.handle);
    failure_ = result == cuda::Result::not_ready ? cuda::Result::success : result;
  }
}

// Memory.

// An address can be freed while it is in the table. Then only an error message is lost.
bool Gpu::can_access(const void* address) {
  auto& entry =
      accessible_[hash_combine(0, std::bit_cast<std::uintptr_t>(address)) % accessible_.size()];
  if (entry.load(std::memory_order_relaxed) == address) {
    return true;
  }
  const Current current(*this);
  const PointerAttributes attributes = attributes_of(address);
  if (attributes.device_pointer != address ||
      (attributes.has_owner() && attributes.device_index != index_)) {
    return false;
  }
  entry.store(address, std::memory_order_relaxed);
  return true;
}

std::byte* Gpu::allocate(std::size_t bytes) {
  const RelaxedCaptureMode relaxed;
  const Current current(*this);
  void* memory = nullptr;
  driver_.check(driver_.allocate(&memory, bytes), "cuMemAlloc");
  return static_cast<std::byte*>(memory);
}

void Gpu::free(std::byte* memory) noexcept try {
  const RelaxedCaptureMode relaxed;
  const Current current(*this);
  driver_.free(memory);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA has shut down, at exit
}

std::byte* Gpu::allocate_async(Stream stream, std::size_t bytes) {
  const RelaxedCaptureMode relaxed;
  const Current current(*this);
  void* memory = nullptr;
  driver_.check(driver_.allocate_async(&memory, bytes, scratch_pool_, stream.handle),
                "cuMemAllocFromPoolAsync");
  return static_cast<std::byte*>(memory);
}

void Gpu::free_async(Stream stream, std::byte* memory) noexcept try {
  const RelaxedCaptureMode relaxed;
  const Current current(*this);
  driver_.free_async(memory, stream.handle);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA has shut down, at exit
}

void* Gpu::make_pinned(std::size_t bytes) {
  const RelaxedCaptureMode relaxed;
  const Current current(*this);
  void* memory = nullptr;
  driver_.check(driver_.allocate_pinned(&memory, bytes, cuda::host_alloc_portable_and_mapped),
                "cuMemHostAlloc");
  return memory;
}

// Streams.

void* Gpu::make_stream() {
  // A peer is often waiting for this work, so it has priority over the program's work. CUDA clamps
  // the value to its highest priority.
  constexpr int priority = -100;
  const Current current(*this);
  void* stream = nullptr;
  driver_.check(driver_.create_stream(&stream, cuda::stream_non_blocking, priority),
                "cuStreamCreate");
  return stream;
}

void Gpu::copy(Stream stream, std::byte* to, Bytes from) {
  const Current current(*this);
  const auto is_pinned = [](const void* address) {
    return attributes_of(address).memory_type == cuda::MemoryType::host;
  };
  if (is_pinned(to) && is_pinned(from.data())) {
    // cuMemcpyAsync blocks when both sides are host memory.
    const auto row_at = [&](const std::byte* first) {
      // NOLINTNEXTLINE(*-const-cast): as in a region
      return Region::Rows{const_cast<std::byte*>(first), from.size(), from.size(), 1};
    };
    kernels_->copy_rows(stream, row_at(to), row_at(from.data()));
    return;
  }
  driver_.check(driver_.copy_async(to, from.data(), from.size(), stream.handle), "cuMemcpyAsync");
}

bool Gpu::is_capturing(Stream stream) {
  const Current current(*this);
  cuda::CaptureStatus status{};
  driver_.check(driver_.capture_status(stream.handle, &status), "cuStreamIsCapturing");
  return status != cuda::CaptureStatus::none;
}

void Gpu::throw_if_capturing(Stream stream) {
  if (is_capturing(stream)) {
    throw Error(ErrorCode::unsupported, "",
                "the stream is being captured, and only a collective can be part of a CUDA graph");
  }
}

Marker Gpu::mark(Stream stream) {
  constexpr std::size_t table_growth = 4 * kibibyte;
  const Current current(*this);
  std::optional<MarkerTable::Entry> entry;
  while (!(entry = markers_->take())) {
    markers_->add({static_cast<std::byte*>(make_pinned(table_growth)), table_growth});
  }
  const cuda::Result result = driver_.write_value(stream.handle, entry->word, entry->value, 0);
  if (result != cuda::Result::success) {
    *entry->word = entry->value;  // Returns the word to the table.
  }
  driver_.check(result, "cuStreamWriteValue32");
  return {*this, *entry->word, entry->value};
}

void Gpu::synchronize(Stream stream) {
  throw_if_capturing(stream);
  mark(stream).wait();
}

void Gpu::order_after(Stream waiting, Stream stream) {
  const Current current(*this);
  void* handle = nullptr;
  driver_.check(driver_.create_event(&handle, cuda::event_disable_timing), "cuEventCreate");
  const std::unique_ptr<void, decltype(driver_.destroy_event)> event(handle, driver_.destroy_event);
  driver_.check(driver_.record_event(handle, stream.handle), "cuEventRecord");
  driver_.check(driver_.wait_event(waiting.handle, handle, 0), "cuStreamWaitEvent");
}

// Pooled handles.

Gpu::Pool::Handle Gpu::Pool::take() noexcept {
  const std::scoped_lock lock(mutex_);
  Handle handle(unused_.empty() ? nullptr : unused_.back(), {this});
  if (handle) {
    unused_.pop_back();
  }
  return handle;
}

void Gpu::Pool::Release::operator()(void* handle) const noexcept try {
  const std::scoped_lock lock(pool->mutex_);
  pool->unused_.push_back(handle);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the handle is just not reused
}

Pinned::Pinned(Gpu& gpu, std::size_t bytes)
    : Pinned(gpu.pinned_[size_class_of(bytes)].take(), bytes) {
  if (!handle_) {
    handle_.reset(gpu.make_pinned(std::size_t{1} << size_class_of(bytes)));
  }
}

std::optional<Pinned> Pinned::reuse(Gpu& gpu, std::size_t bytes) noexcept {
  auto handle = gpu.pinned_[size_class_of(bytes)].take();
  return handle ? std::optional(Pinned(std::move(handle), bytes)) : std::nullopt;
}

SideStream::SideStream(Gpu& gpu) : handle_(gpu.streams_.take()) {
  if (!handle_) {
    handle_.reset(gpu.make_stream());
  }
}

}  // namespace antiphon
