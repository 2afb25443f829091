#include <antiphon/device_array.hpp>
#include <antiphon/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace antiphon {

struct DeviceArray::Memory {
  DataType type = DataType::byte;
  std::vector<std::byte> bytes;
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

void DeviceArray::clear() { std::ranges::fill(memory().bytes, std::byte{0}); }

void DeviceArray::serialize(Archive& archive) { archive(memory().type, memory().bytes); }

Buffer DeviceArray::like(const ConstBuffer& model, ElementType type, std::size_t count) {
  constexpr const char* operation = "DeviceArray::like";
  if (model.device().type != DeviceType::cpu) {
    throw Error(ErrorCode::unsupported, operation, "`model` is not in host memory");
  }
  Memory& own = memory();
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, type.size(), &bytes) || bytes > own.bytes.max_size()) {
    throw Error(ErrorCode::resource_exhausted, operation,
                fmt::format("`count` is {}, which no memory holds", count));
  }
  if (type.data_type() != own.type || bytes != own.bytes.size()) {
    own.bytes.assign(bytes, std::byte{0});
    own.type = type.data_type();
  }
  return {own.bytes.data(), count, type, model.device(), model.stream()};
}

}  // namespace antiphon
