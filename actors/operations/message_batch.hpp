#pragma once

#include <antiphon/message.hpp>

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/shape.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// The messages that a multishot receive has taken. The stream must look at them however that
/// receive ends.
///
/// A small message that the handler has left in place gives its memory to the next batch, so a busy
/// server does not allocate for each message (`antiphon-bench --scenarios server_rate`).
class MessageBatch {
 public:
  struct Item {
    Message message;
    std::uint64_t arrival = 0;  ///< Its serial number, in case it has to be requeued.
  };

  explicit MessageBatch(std::size_t capacity) : items_(capacity) {}

  /// Empties the batch, which will take up to `limit` messages.
  void restart(std::size_t limit) noexcept {
    for (Item& item : items()) {
      const auto parts = item.message.parts();
      if (parts.size() != 1 || parts.front().size_bytes() > max_reused_bytes) {
        item.message = {};
      }
    }
    size_ = 0;
    limit_ = std::min(limit, items_.size());
  }

  [[nodiscard]] std::span<Item> items() noexcept { return {items_.data(), size_}; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool is_full() const noexcept { return size_ == limit_; }

  void add(Message message, std::uint64_t arrival) noexcept {
    items_[size_++] = {std::move(message), arrival};
  }

  /// The message that an earlier batch has left in the next place, if it has one part of `shape`.
  [[nodiscard]] std::optional<Message> take_reusable(int source, Tag tag,
                                                     const Shape& shape) noexcept {
    Message& message = items_[size_].message;
    if (const auto parts = message.parts();
        parts.size() != 1 || Shape{parts[0].count(), parts[0].type()} != shape) {
      return std::nullopt;
    }
    detail::set_source_and_tag(message, source, tag);
    return std::move(message);
  }

 private:
  static constexpr std::size_t max_reused_bytes = 512;

  std::vector<Item> items_;
  std::size_t size_ = 0;
  std::size_t limit_ = 0;
};

}  // namespace antiphon
