#pragma once

#include "actors/routing/job.hpp"
#include "runtime/kernels/bounce.hpp"

#include <span>
#include <vector>

namespace antiphon {

/// A position in the parts of a message. No chunk spans two of them.
class PartCursor {
 public:
  template <class Part>
  explicit PartCursor(std::span<const Part> parts) {
    for (const Part& part : parts) {
      if (part.count() > 0) {
        parts_.push_back({Region(part), antiphon::is_on_gpu(part)});
      }
    }
  }

  [[nodiscard]] bool at_end() const noexcept { return index_ == parts_.size(); }
  [[nodiscard]] const Region& part() const noexcept { return parts_[index_].memory; }
  [[nodiscard]] bool is_on_gpu() const noexcept { return parts_[index_].is_on_gpu; }
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] std::size_t rest_of_part() const noexcept { return part().size() - offset_; }

  void advance(std::size_t bytes) noexcept {
    offset_ += bytes;
    if (rest_of_part() == 0) {
      offset_ = 0;
      ++index_;
    }
  }

 private:
  struct Entry {
    Region memory;
    bool is_on_gpu;
  };

  std::vector<Entry> parts_;
  std::size_t index_ = 0;
  std::size_t offset_ = 0;
};

/// The size of the chunks of a message to the peer `to`.
[[nodiscard]] std::size_t message_chunk_bytes(const Router& router, int to,
                                              std::size_t total_bytes) noexcept;

/// Sends a large message's parts as chunks. It never finishes by itself: its loans must last until
/// the receiver says that it has read them.
class OutgoingTransfer final : public Job {
 public:
  OutgoingTransfer(Router& router, int to, std::uint64_t stream,
                   std::span<const ConstBuffer> parts);

 private:
  Progress advance() override;

  int to_;
  std::size_t chunk_bytes_ = 0;
  PartCursor next_;
  Bounce bounce_;
};

/// Copies a large message's chunks into its parts.
class IncomingTransfer final : public Job {
 public:
  IncomingTransfer(Router& router, int from, std::uint64_t stream, std::span<const Buffer> parts);

 private:
  Progress advance() override;

  int from_;
  PartCursor next_;
  bool spoiled_ = false;
};

}  // namespace antiphon
