#pragma once

#include <antiphon/data_type.hpp>

#include <cstddef>
#include <memory>
#include <utility>

namespace antiphon {

/// An array from `Runtime::allocate`, which ranks on the same host read without a copy. It is a
/// contiguous range that owns its memory, is zeroed at first, and may outlive its runtime.
template <Element T>
class Allocation {
 public:
  Allocation() = default;
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  Allocation(Allocation&& other) noexcept
      : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}
  Allocation& operator=(Allocation&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~Allocation() = default;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  [[nodiscard]] T* begin() noexcept { return data(); }
  [[nodiscard]] const T* begin() const noexcept { return data(); }
  [[nodiscard]] T* end() noexcept { return data() + size_; }
  [[nodiscard]] const T* end() const noexcept { return data() + size_; }
  T& operator[](std::size_t index) noexcept { return data()[index]; }
  const T& operator[](std::size_t index) const noexcept { return data()[index]; }

 private:
  friend class Runtime;
  Allocation(std::shared_ptr<void> memory, std::size_t size) noexcept
      : memory_(std::move(memory)), size_(size) {}

  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

}  // namespace antiphon
