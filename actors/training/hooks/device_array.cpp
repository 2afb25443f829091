#include <antiphon/device_array.hpp>
#include <antiphon/error.hpp>

#include "actors/training/archive_access.hpp"
#include "actors/training/bad_alloc.hpp"
#include "runtime/kernels/gpu_registry.hpp"
#include "runtime/kernels/processor.hpp"

#include <fmt/format.h>

#include <vector>

namespace antiphon {

struct DeviceArray::Memory {
  struct Free {
    void operator()(std::byte* memory) const noexcept { gpu->free(memory); }
    Gpu* gpu;
  };

  Memory() = default;

  /// The memory is zeroed on the host, and uninitialised on a GPU.
  Memory(DataType data_type, std::size_t size, Device device, Stream stream) : type(data_type) {
    if (device.type == DeviceType::cpu) {
      on_host.resize(size);
    } else if (Gpu& gpu = gpu_at(device); size > 0) {
      on_gpu = {gpu.allocate(size), {&gpu}};
    }
    bytes = {on_gpu ? on_gpu.get() : on_host.data(), size, DataType::byte, device, stream};
  }

  DataType type = DataType::byte;
  Buffer bytes;
  std::vector<std::byte> on_host;
  std::unique_ptr<std::byte, Free> on_gpu{nullptr, Free{nullptr}};
};

DeviceArray::DeviceArray() noexcept = default;
DeviceArray::DeviceArray(DeviceArray&&) noexcept = default;
DeviceArray& DeviceArray::operator=(DeviceArray&&) noexcept = default;
DeviceArray::~DeviceArray() = default;

DeviceArray::Memory& DeviceArray::memory() {
  if (!memory_) {
    memory_ = std::make_unique<Memory>();
  }
  return *memory_;
}

void DeviceArray::zero() {
  if (memory_) {
    kernels_for(memory_->bytes).zero(memory_->bytes);
  }
}

void DeviceArray::serialize(Archive& archive) try {
  Memory& own = memory();
  if (archive.is_loading()) {
    // The data stays on the host until the next `like` names a device.
    own = {};
    archive(own.type, own.on_host);
    own.bytes = own.on_host;
  } else {
    archive(own.type);
    detail::ArchiveAccess::save_list(archive, own.bytes);
  }
} catch (...) {
  std::rethrow_exception(current_failure("DeviceArray::serialize"));
}

Buffer DeviceArray::like(const ConstBuffer& model, ElementType type, std::size_t count) try {
  Memory& own = memory();
  std::size_t size = 0;
  if (__builtin_mul_overflow(count, type.size(), &size) || size > own.on_host.max_size()) {
    throw Error(ErrorCode::resource_exhausted, "DeviceArray::like",
                fmt::format("`count` is {}, which is larger than any memory", count));
  }
  if (type.data_type() != own.type || size != own.bytes.count()) {
    own = {type.data_type(), size, model.device(), model.stream()};
    zero();
  } else if (model.device() != own.bytes.device()) {
    Memory moved(own.type, size, model.device(), model.stream());
    if (own.on_gpu) {
      own.on_host.resize(size);
      read_and_wait(own.bytes, own.on_host);
    }
    write_and_wait(moved.bytes, own.on_host);
    own = std::move(moved);
  }
  own.bytes = {own.bytes.data(), size, DataType::byte, model.device(), model.stream()};
  return {own.bytes.data(), count, type, model.device(), model.stream()};
} catch (...) {
  std::rethrow_exception(current_failure("DeviceArray::like"));
}

}  // namespace antiphon
