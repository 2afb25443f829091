#pragma once

#include "transport/frame.hpp"

#include <memory>

namespace antiphon {

/// A copy of a frame that owns its memory.
class StoredFrame {
 public:
  explicit StoredFrame(const Frame& frame) {
    const std::size_t body_offset = round_up(frame.header.size(), alignof(std::max_align_t));
    storage_ = std::make_unique_for_overwrite<std::byte[]>(body_offset + frame.body.size());
    copy_bytes(storage_.get(), frame.header);
    copy_bytes(storage_.get() + body_offset, frame.body);
    frame_ = {{storage_.get(), frame.header.size()},
              {storage_.get() + body_offset, frame.body.size()}};
  }

  [[nodiscard]] const Frame& frame() const noexcept { return frame_; }

 private:
  std::unique_ptr<std::byte[]> storage_;
  Frame frame_;
};

}  // namespace antiphon
