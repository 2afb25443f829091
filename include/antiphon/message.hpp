#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace antiphon {

class Message;

namespace detail {
inline void set_source_and_tag(Message& message, int source, Tag tag) noexcept;
inline void drop_last_part(Message& message) noexcept;
}  // namespace detail

/// A received message that owns its parts. It may outlive its runtime.
///
/// Reading a part with another type than it was sent with throws `ErrorCode::mismatch`. Reading a
/// part that does not exist throws `ErrorCode::invalid_argument`.
class ANTIPHON_API Message {
 public:
  /// Every part starts at a multiple of this.
  static constexpr std::size_t alignment = 64;

  Message() = default;
  /// Allocates an uninitialised part for each buffer of `shapes`, with that buffer's type and
  /// count.
  Message(int source, Tag tag, std::span<const Buffer> shapes);

  [[nodiscard]] int source() const noexcept { return source_; }
  [[nodiscard]] Tag tag() const noexcept { return tag_; }
  /// The parts, with their types erased.
  [[nodiscard]] std::span<const Buffer> parts() const& noexcept {
    return {reinterpret_cast<const Buffer*>(storage_.get()), storage_ ? part_count_ : 0};
  }

  /// The elements of a part. The span is valid for as long as the message.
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

  /// A copy of the element of a part that holds exactly one, such as a header.
  template <Element T>
  [[nodiscard]] T value(std::size_t index = 0) const {
    const auto elements = typed<const T>(index);
    if (elements.size() != 1) {
      throw_not_one_element(index);
    }
    return elements.front();
  }

 private:
  friend void detail::set_source_and_tag(Message& message, int source, Tag tag) noexcept;
  friend void detail::drop_last_part(Message& message) noexcept;

  template <class T>
  [[nodiscard]] std::span<T> typed(std::size_t index) const {
    static_assert(alignof(T) <= alignment);
    if (index >= parts().size() || parts()[index].type() != ElementType::of<T>()) {
      throw_bad_part(index, ElementType::of<T>());
    }
    const Buffer& part = parts()[index];
    return {static_cast<T*>(part.data()), part.count()};
  }

  [[noreturn]] void throw_bad_part(std::size_t index, ElementType type) const;
  [[noreturn]] void throw_not_one_element(std::size_t index) const;

  int source_ = 0;
  std::uint32_t part_count_ = 0;
  Tag tag_;
  std::unique_ptr<std::byte[]> storage_;  ///< A `Buffer` for each part, and then their data.
};

inline void detail::set_source_and_tag(Message& message, int source, Tag tag) noexcept {
  message.source_ = source;
  message.tag_ = tag;
}

inline void detail::drop_last_part(Message& message) noexcept { --message.part_count_; }

}  // namespace antiphon
