#pragma once

#include "transport/stored_frame.hpp"

#include <cstddef>
#include <cstdint>
#include <utility>

namespace antiphon {

/// What waits in a receiver's backlog: an envelope, or several letters that came as one frame.
class Unmatched {
 public:
  /// Each of the `count` has an equal share of the body, and ties up `cost` of credit.
  Unmatched(StoredFrame frame, std::uint64_t cost, std::size_t count = 1) noexcept
      : frame_(std::move(frame)),
        cost_(cost),
        count_(count),
        bytes_each_(frame_.frame().body.size() / count) {}

  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  [[nodiscard]] std::uint64_t cost() const noexcept { return cost_; }
  [[nodiscard]] Bytes bodies() const noexcept {
    return frame_.frame().body.last(count_ * bytes_each_);
  }
  [[nodiscard]] Frame front() const noexcept {
    return {frame_.frame().header, bodies().first(bytes_each_)};
  }
  void drop_front(std::size_t count) {
    count_ -= count;
    // Credit bounds the backlog's memory only if what has been refunded is freed.
    if (frame_.frame().body.size() > count_ * cost_) {
      frame_ = StoredFrame({frame_.frame().header, bodies()});
    }
  }

 private:
  StoredFrame frame_;
  std::uint64_t cost_;
  std::size_t count_;
  std::size_t bytes_each_;
};

}  // namespace antiphon
