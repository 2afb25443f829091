#pragma once

#include <antiphon/buffer.hpp>

#include "runtime/kernels/bytes.hpp"

#include <cstddef>
#include <span>
#include <vector>

namespace antiphon {

/// A scatter-gather list: the concatenated bytes of buffers, which may be strided. Code that moves
/// data addresses it like one array. The holder must know whether the bytes may be written.
class Region {
 public:
  Region() = default;
  explicit Region(const ConstBuffer& buffer) noexcept
      : first_(run_of(buffer)), size_(first_.size) {}

  explicit Region(Bytes bytes) noexcept : Region(ConstBuffer(bytes)) {}

  void assign(const ConstBuffer& buffer) noexcept {
    first_ = run_of(buffer);
    runs_.clear();
    size_ = first_.size;
  }
  void append(const Region& other);
  [[nodiscard]] Region slice(std::size_t offset, std::size_t bytes) const;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// The address of a range of its bytes if the range is contiguous; otherwise null.
  [[nodiscard]] std::byte* find(std::size_t offset, std::size_t bytes) const noexcept {
    return is_contiguous() ? first_.row + offset : search(offset, bytes);
  }
  void read(std::size_t offset, MutableBytes to) const noexcept;
  void write(std::size_t offset, Bytes from) const noexcept;

  /// `count` rows of `width` bytes, which begin `stride` bytes apart.
  struct Rows {
    std::byte* first;
    std::size_t width;
    std::size_t stride = 0;
    std::size_t count = 1;
  };
  /// Describes a range of its bytes as rows, in order, for a GPU's copy kernels.
  [[nodiscard]] std::vector<Rows> rows(std::size_t offset, std::size_t bytes) const;

  /// Whether the regions share a byte. Two columns of one matrix do not.
  [[nodiscard]] bool overlaps(const Region& other) const {
    if (!is_contiguous() || !other.is_contiguous()) {
      return runs_overlap(other);
    }
    return overlap({first_.row, size_}, {other.first_.row, other.size_});
  }
  [[nodiscard]] bool overlaps_itself() const {
    return !runs_.empty() && any_overlap(runs_, {}, /*within=*/true);
  }
  /// Whether the regions are the same bytes, in the same order.
  [[nodiscard]] bool same_as(const Region& other) const noexcept {
    return size_ == other.size_ &&
           (is_contiguous() && other.is_contiguous() ? size_ == 0 || first_.row == other.first_.row
                                                     : has_same_rows(other));
  }

 private:
  /// The bytes of one strided buffer. If `width` is 0, they are contiguous and start at `row`.
  struct Run {
    std::byte* row = nullptr;
    std::size_t size = 0;
    std::size_t width = 0;
    std::size_t stride = 0;
    std::size_t skipped = 0;  ///< Bytes of the first row that are not included.
    std::size_t offset = 0;   ///< The run's offset in the region.

    /// The contiguous bytes from offset `at` to the end of that row.
    [[nodiscard]] MutableBytes row_from(std::size_t at) const noexcept;
    [[nodiscard]] Run part(std::size_t at, std::size_t bytes) const noexcept;
    /// All memory from the run's first byte to its last, gaps included.
    [[nodiscard]] Bytes bounds() const noexcept;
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

  [[nodiscard]] bool is_contiguous() const noexcept { return runs_.empty() && first_.width == 0; }
  [[nodiscard]] bool runs_overlap(const Region& other) const;
  /// For a region of the same size.
  [[nodiscard]] bool has_same_rows(const Region& other) const noexcept;
  [[nodiscard]] std::span<const Run> runs() const noexcept;
  [[nodiscard]] std::span<const Run> runs_from(std::size_t offset) const noexcept;
  [[nodiscard]] std::byte* search(std::size_t offset, std::size_t bytes) const noexcept;
  void append(Run run);
  template <class Visit>
  void for_each_row(std::size_t offset, std::size_t bytes, Visit visit) const;

  Run first_;  ///< The only run, if `runs_` is empty.
  std::vector<Run> runs_;
  std::size_t size_ = 0;
};

}  // namespace antiphon
