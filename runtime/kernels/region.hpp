#pragma once

#include <antiphon/buffer.hpp>

#include "runtime/kernels/bytes.hpp"

#include <cstddef>
#include <span>
#include <vector>

namespace antiphon {

/// A sequence of bytes that may lie scattered in memory: buffers, strided or not, end to end. To
/// all that moves data it looks like one array. Whether it may be written is its holder's affair.
class Region {
 public:
  Region() = default;
  explicit Region(const ConstBuffer& buffer) noexcept
      : first_(run_of(buffer)), size_(first_.size) {}

  explicit Region(Bytes bytes) noexcept : Region(ConstBuffer(bytes)) {}

  void append(const Region& other);
  [[nodiscard]] Region slice(std::size_t offset, std::size_t bytes) const;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Where some of its bytes lie, if they lie side by side; otherwise null.
  [[nodiscard]] std::byte* find(std::size_t offset, std::size_t bytes) const noexcept {
    return runs_.empty() && first_.width == 0 ? first_.row + offset : search(offset, bytes);
  }
  void read(std::size_t offset, MutableBytes to) const noexcept;
  void write(std::size_t offset, Bytes from) const noexcept;

  /// `count` stretches of `width` bytes, which begin `stride` apart.
  struct Rows {
    std::byte* first;
    std::size_t width;
    std::size_t stride = 0;
    std::size_t count = 1;
  };
  /// Where some of its bytes lie, in order, for those who cannot read them directly.
  [[nodiscard]] std::vector<Rows> rows(std::size_t offset, std::size_t bytes) const;

  /// Whether they share a byte. Two columns of a grid do not.
  [[nodiscard]] bool overlaps(const Region& other) const;
  [[nodiscard]] bool overlaps_itself() const;
  /// Whether they are the same bytes, in the same order.
  [[nodiscard]] bool same_as(const Region& other) const noexcept;

 private:
  /// Bytes in rows. If `width` is 0 they are contiguous, from `row` on.
  struct Run {
    std::byte* row = nullptr;
    std::size_t size = 0;
    std::size_t width = 0;
    std::size_t stride = 0;
    std::size_t skipped = 0;  ///< Of the first row.
    std::size_t offset = 0;   ///< In the region.

    /// From `at` to the end of its row.
    [[nodiscard]] MutableBytes stretch(std::size_t at) const noexcept;
    [[nodiscard]] Run part(std::size_t at, std::size_t bytes) const noexcept;
    /// From its first byte to its last, gaps included.
    [[nodiscard]] Bytes hull() const noexcept;
    [[nodiscard]] bool overlaps(const Run& other) const noexcept;
  };

  static Run run_of(const ConstBuffer& buffer) noexcept {
    // NOLINTNEXTLINE(*-const-cast): inputs are only read
    auto* const data = static_cast<std::byte*>(const_cast<void*>(buffer.data()));
    const std::size_t element = buffer.type().size();
    return buffer.contiguous() ? Run{data, buffer.size_bytes()}
                               : Run{data, buffer.size_bytes(), buffer.width() * element,
                                     buffer.stride() * element};
  }
  static bool any_overlap(std::span<const Run> ours, std::span<const Run> theirs, bool within);

  [[nodiscard]] std::span<const Run> runs() const noexcept;
  [[nodiscard]] std::span<const Run> runs_from(std::size_t offset) const noexcept;
  [[nodiscard]] std::byte* search(std::size_t offset, std::size_t bytes) const noexcept;
  void append(Run run);
  template <class Visit>
  void for_each_stretch(std::size_t offset, std::size_t bytes, Visit visit) const;

  Run first_;  ///< The only one, unless there are `runs_`.
  std::vector<Run> runs_;
  std::size_t size_ = 0;
};

}  // namespace antiphon
