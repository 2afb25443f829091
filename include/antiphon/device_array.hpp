#pragma once

#include <antiphon/archive.hpp>
#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <memory>

namespace antiphon {

/// Memory that a hook keeps from step to step, on the device of its bucket.
class ANTIPHON_API DeviceArray {
 public:
  DeviceArray() noexcept;
  DeviceArray(DeviceArray&&) noexcept;
  DeviceArray& operator=(DeviceArray&&) noexcept;
  ~DeviceArray();

  /// Returns `count` elements of `type`, on the device and stream of `model`. The elements are
  /// zeros on the first call, and whenever the type or count has changed. Otherwise they keep their
  /// values, and a call for the same device allocates nothing. Throws
  /// `ErrorCode::resource_exhausted`.
  [[nodiscard]] Buffer like(const ConstBuffer& model, ElementType type, std::size_t count);
  [[nodiscard]] Buffer like(const ConstBuffer& model, ElementType type) {
    return like(model, type, model.count());
  }
  [[nodiscard]] Buffer like(const ConstBuffer& model) { return like(model, model.type()); }

  /// Sets all elements to zero.
  void zero();
  void serialize(Archive& archive);

 private:
  struct Memory;
  Memory& memory();

  std::unique_ptr<Memory> memory_;
};

}  // namespace antiphon
