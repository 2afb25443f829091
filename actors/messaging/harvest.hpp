#pragma once

#include <antiphon/message.hpp>

#include "actors/protocol/signature.hpp"
#include "runtime/kernels/bytes.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// Messages that were there at the same time, for a stream to take in one operation. The stream
/// must look at them however that operation ends.
///
/// Small messages that the program has left in place lend their memory to the next harvest, so a
/// busy server does not allocate for each (`antiphon-bench --scenarios server_rate`).
class Harvest {
 public:
  struct Item {
    Message message;
    std::uint64_t arrival = 0;
  };

  explicit Harvest(std::size_t capacity) : items_(capacity) {}

  /// Empties it, to take up to `limit` messages.
  void restart(std::size_t limit) noexcept {
    for (Item& item : items()) {
      const auto parts = item.message.parts();
      if (parts.size() != 1 || parts.front().size_bytes() > max_kept_bytes) {
        item.message = {};
      }
    }
    size_ = 0;
    limit_ = std::min(limit, items_.size());
  }

  [[nodiscard]] std::span<Item> items() noexcept { return {items_.data(), size_}; }
  [[nodiscard]] std::size_t room() const noexcept { return limit_ - size_; }

  void add(Message message, std::uint64_t arrival) noexcept {
    items_[size_++] = {std::move(message), arrival};
  }

  /// Adds messages of one `shape`, whose data stands end to end, for as long as the memory in
  /// their places fits them. Returns how many.
  std::size_t add_in_place(int source, Tag tag, const Shape& shape, Bytes data,
                           std::uint64_t first_arrival) noexcept {
    std::size_t count = 0;
    for (Item& item : std::span(items_).subspan(size_, room())) {
      const auto parts = item.message.parts();
      if (parts.size() != 1 || Shape{parts[0].count(), parts[0].type()} != shape ||
          parts[0].size_bytes() > data.size()) {
        break;
      }
      std::memcpy(parts[0].data(), data.data(), parts[0].size_bytes());
      data = data.subspan(parts[0].size_bytes());
      detail::readdress(item.message, source, tag);
      item.arrival = first_arrival + count++;
    }
    size_ += count;
    return count;
  }

 private:
  static constexpr std::size_t max_kept_bytes = 512;

  std::vector<Item> items_;
  std::size_t size_ = 0;
  std::size_t limit_ = 0;
};

}  // namespace antiphon
