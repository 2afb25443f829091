#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace antiphon {

/// A received message that owns its parts. It may outlive its runtime.
///
/// Reading a part as another type than it was sent throws `ErrorCode::mismatch`; reading one
/// that is not there, `ErrorCode::invalid_argument`.
class ANTIPHON_API Message {
 public:
  /// Every part starts at a multiple of this.
  static constexpr std::size_t alignment = 64;

  Message() = default;
  /// Allocates, uninitialised, a part of the type and count of each of `shapes`.
  Message(int source, Tag tag, std::span<const Buffer> shapes);

  [[nodiscard]] int source() const noexcept { return source_; }
  [[nodiscard]] Tag tag() const noexcept { return tag_; }
  /// The parts, with their types erased.
  [[nodiscard]] std::span<const Buffer> parts() const& noexcept {
    return {reinterpret_cast<const Buffer*>(storage_.get()), storage_ ? part_count_ : 0};
  }

  template <Element T>
  [[nodiscard]] std::span<T> part(std::size_t index = 0) & {
    return typed<T>(index);
  }
  template <Element T>
  [[nodiscard]] std::span<const T> part(std::size_t index = 0) const& {
    return typed<const T>(index);
  }
  /// A view of a temporary message would dangle. Name the message first.
  template <Element T>
  void part(std::size_t index = 0) const&& = delete;
  void parts() const&& = delete;

  /// The one element of a part that holds just one, such as a header.
  template <Element T>
  [[nodiscard]] T value(std::size_t index = 0) const {
    const auto elements = typed<const T>(index);
    expect_one_element(index);
    return elements.front();
  }

 private:
  template <class T>
  [[nodiscard]] std::span<T> typed(std::size_t index) const {
    static_assert(alignof(T) <= alignment);
    const Buffer& part = checked_part(index, ElementType::of<T>());
    return {static_cast<T*>(part.data()), part.count()};
  }

  [[nodiscard]] const Buffer& checked_part(std::size_t index, ElementType type) const;
  void expect_one_element(std::size_t index) const;

  int source_ = 0;
  std::uint32_t part_count_ = 0;
  Tag tag_;
  std::unique_ptr<std::byte[]> storage_;  ///< A `Buffer` for each part, and then their data.
};

}  // namespace antiphon
