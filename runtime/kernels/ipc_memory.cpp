#include "runtime/kernels/ipc_memory.hpp"

#include "runtime/kernels/gpu_thread.hpp"

#include <bit>
#include <random>

namespace antiphon {
namespace {

std::uint64_t own_process() {
  static const std::uint64_t number = [] {
    std::random_device random;
    return std::uniform_int_distribution<std::uint64_t>()(random);
  }();
  return number;
}

}  // namespace

const IpcExport* IpcPool::exported() {
  if (!is_requested_.exchange(true)) {
    gpu_.thread().submit_optional([this] { allocate(); });
  }
  return is_ready_ ? &export_ : nullptr;
}

void IpcPool::allocate() {
  const auto free = [this](std::byte* memory) { gpu_.free(memory); };
  std::unique_ptr<std::byte, decltype(free)> memory(gpu_.allocate(slot_count * slot_bytes), free);
  export_ = {gpu_.identity(), own_process(), std::bit_cast<std::uint64_t>(memory.get())};
  cuda::driver().check(cuda::driver().get_ipc_handle(&export_.handle, memory.get()),
                       "cuIpcGetMemHandle");
  const std::scoped_lock lock(mutex_);
  free_slots_.reserve(slot_count);
  for (std::byte* const first = memory.release(); free_slots_.size() < slot_count;) {
    free_slots_.push_back(first + (free_slots_.size() * slot_bytes));
  }
  is_ready_ = true;
}

IpcPool::Slot IpcPool::take() noexcept {
  const std::scoped_lock lock(mutex_);
  Slot slot(free_slots_.empty() ? nullptr : free_slots_.back(), {this});
  if (slot) {
    free_slots_.pop_back();
  }
  return slot;
}

void IpcPool::ReleaseSlot::operator()(std::byte* slot) const noexcept {
  const std::scoped_lock lock(pool->mutex_);
  pool->free_slots_.push_back(slot);  // It has the capacity.
}

/// As a task, it closes the mapping.
struct IpcMapping::State final : detail::PoolTask {
  explicit State(Gpu& device) noexcept : gpu(device) {}

  void run() noexcept override {
    if (opened != nullptr) {
      cuda::driver().close_ipc_handle(opened);
    }
  }

  Gpu& gpu;
  void* opened = nullptr;
  std::atomic<const std::byte*> data = nullptr;
};

IpcMapping::IpcMapping(Gpu& gpu, const IpcExport& pool) : state_(std::make_shared<State>(gpu)) {
  if (pool.process == own_process()) {
    state_->data = std::bit_cast<const std::byte*>(pool.address);
    return;
  }
  gpu.thread().submit_optional([state = state_, handle = pool.handle] {
    void* memory = nullptr;
    cuda::driver().check(
        cuda::driver().open_ipc_handle(&memory, handle, cuda::ipc_lazy_enable_peer_access),
        "cuIpcOpenMemHandle");
    state->opened = memory;
    state->data = static_cast<const std::byte*>(memory);
  });
}

IpcMapping::~IpcMapping() { state_->gpu.thread().submit(state_); }

const std::byte* IpcMapping::data() const noexcept { return state_->data; }

}  // namespace antiphon
