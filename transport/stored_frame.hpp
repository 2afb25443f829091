#pragma once

#include "transport/frame.hpp"

#include <memory>

namespace antiphon {

/// A copy of a frame that owns its memory.
class StoredFrame {
 public:
  StoredFrame() = default;
  explicit StoredFrame(const Frame& frame) { assign(frame); }

  /// Copies `frame`. It reuses the memory of the last one if both have the same size.
  void assign(const Frame& frame) {
    const std::size_t body_offset = round_up(frame.header.size(), alignof(std::max_align_t));
    if (!storage_ || frame.header.size() != frame_.header.size() ||
        frame.body.size() != frame_.body.size()) {
      storage_ = std::make_unique_for_overwrite<std::byte[]>(body_offset + frame.body.size());
    }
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
