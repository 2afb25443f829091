#pragma once

#include <antiphon/error.hpp>

#include <cerrno>
#include <cstddef>
#include <string_view>
#include <utility>

namespace antiphon {

/// The process has run out of file descriptors. No other transport can work around that.
class OutOfDescriptors : public Error {
 public:
  using Error::Error;
};

/// Throws an `Error` for the error `number`, saying that `action` failed.
[[noreturn]] void throw_system_error(std::string_view action, int number = errno);

std::size_t page_bytes() noexcept;

/// An open file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int handle) noexcept : handle_(handle) {}
  Descriptor(Descriptor&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Descriptor();

  /// Makes a zeroed memory file. The file has no path, and is sealed against shrinking, which would
  /// crash a process that has mapped it.
  static Descriptor memory_file(const char* label, std::size_t bytes);

  [[nodiscard]] int get() const noexcept { return handle_; }
  [[nodiscard]] int release() noexcept { return std::exchange(handle_, -1); }
  explicit operator bool() const noexcept { return handle_ >= 0; }

 private:
  int handle_ = -1;
};

/// Throws `Error` if a file of `bytes` would exceed `ulimit -f`. The kernel would send SIGXFSZ.
void check_file_size_limit(std::size_t bytes);

/// A shared mapping of part of a memory file. It does not need the descriptor to stay open.
class Mapping {
 public:
  enum class Access : bool { read, write };

  Mapping() = default;
  Mapping(const Descriptor& file, std::size_t offset, std::size_t bytes, Access access);
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  /// Extends the mapping to `bytes`. The mapping may move.
  void grow(std::size_t bytes);

  [[nodiscard]] std::byte* data() const noexcept { return static_cast<std::byte*>(data_); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// The object at `offset`. Zeroed memory must be a valid initial value of `T`.
  template <class T>
  [[nodiscard]] T& at(std::size_t offset) const noexcept {
    return *reinterpret_cast<T*>(data() + offset);
  }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace antiphon
