#include <antiphon/device_array.hpp>
#include <antiphon/error.hpp>

#include <fmt/core.h>

namespace antiphon {

Buffer DeviceArray::like(const ConstBuffer& model, ElementType type, std::size_t count) {
  constexpr const char* operation = "DeviceArray::like";
  if (model.device().type != DeviceType::cpu) {
    throw Error(ErrorCode::unsupported, operation, "`model` is not in host memory");
  }
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, type.size(), &bytes) || bytes > bytes_.max_size()) {
    throw Error(ErrorCode::resource_exhausted, operation,
                fmt::format("`count` is {}, which no memory holds", count));
  }
  if (type != type_ || bytes != bytes_.size()) {
    bytes_.assign(bytes, std::byte{0});
    type_ = type;
  }
  return {bytes_.data(), count, type, model.device(), model.stream()};
}

}  // namespace antiphon
