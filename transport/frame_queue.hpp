#pragma once

#include "transport/link.hpp"

#include <cstddef>
#include <list>
#include <memory>

namespace antiphon {

/// A queue of copies of frames, packed into blocks. One allocation for each frame would be most of
/// what a small send costs when its link is full (`antiphon-bench --scenarios server_rate`).
class FrameQueue {
 public:
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void push_back(const Frame& frame);
  [[nodiscard]] Frame front() const noexcept;
  void pop_front() noexcept;
  void clear() noexcept;

 private:
  struct Block {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t capacity = 0;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  std::list<Block> blocks_;  ///< None is empty.
  std::size_t size_ = 0;
};

}  // namespace antiphon
