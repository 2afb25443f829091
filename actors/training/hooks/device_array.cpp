#include <antiphon/device_array.hpp>
#include <antiphon/error.hpp>

#include "runtime/kernels/gpus.hpp"
#include "runtime/kernels/processor.hpp"

#include <fmt/core.h>

#include <vector>

namespace antiphon {

struct DeviceArray::Memory {
  struct Free {
    void operator()(std::byte* memory) const noexcept { gpu->free(memory); }
    Gpu* gpu;
  };

  Memory() = default;

  /// Uninitialised on a GPU.
  Memory(DataType data_type, std::size_t size, Device device, Stream stream) : type(data_type) {
    if (device.type == DeviceType::cpu) {
      on_host.resize(size);
    } else if (Gpu& gpu = gpu_at(device); size > 0) {
      on_gpu = {gpu.allocate(size), {&gpu}};
    }
    bytes = {on_gpu ? on_gpu.get() : on_host.data(), size, DataType::byte, device, stream};
  }

  [[nodiscard]] std::vector<std::byte> contents() const {
    std::vector<std::byte> copy(bytes.count());
    read_and_wait(bytes, copy);
    return copy;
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

void DeviceArray::zero() { kernels_for(memory().bytes).zero(memory().bytes); }

void DeviceArray::serialize(Archive& archive) {
  Memory& own = memory();
  if (archive.is_loading()) {
    // Where it belongs is not known until the next `like`.
    own = {};
    archive(own.type, own.on_host);
    own.bytes = own.on_host;
  } else if (own.on_gpu) {
    std::vector<std::byte> copy = own.contents();
    archive(own.type, copy);
  } else {
    archive(own.type, own.on_host);
  }
}

Buffer DeviceArray::like(const ConstBuffer& model, ElementType type, std::size_t count) {
  Memory& own = memory();
  std::size_t size = 0;
  if (__builtin_mul_overflow(count, type.size(), &size) || size > own.on_host.max_size()) {
    throw Error(ErrorCode::resource_exhausted, "DeviceArray::like",
                fmt::format("`count` is {}, which no memory holds", count));
  }
  if (type.data_type() != own.type || size != own.bytes.count()) {
    own = {type.data_type(), size, model.device(), model.stream()};
    zero();
  } else if (model.device() != own.bytes.device()) {
    Memory moved(own.type, size, model.device(), model.stream());
    write_and_wait(moved.bytes, own.contents());
    own = std::move(moved);
  }
  own.bytes = {own.bytes.data(), size, DataType::byte, model.device(), model.stream()};
  return {own.bytes.data(), count, type, model.device(), model.stream()};
}

}  // namespace antiphon
