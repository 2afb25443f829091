#pragma once

#include <antiphon/buffer.hpp>

#include "actors/algorithms/schedules/schedule_key.hpp"
#include "runtime/kernels/region.hpp"

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace antiphon {

/// How a buffer's elements are divided into blocks.
class Partition {
 public:
  Partition() = default;
  /// `blocks` blocks of `count` elements.
  explicit Partition(std::size_t count, int blocks = 1) noexcept
      : largest_(count), blocks_(blocks) {}
  explicit Partition(std::span<const std::size_t> counts)
      : largest_(std::ranges::max(counts)), blocks_(static_cast<int>(counts.size())), starts_{0} {
    for (const std::size_t count : counts) {
      starts_.push_back(starts_.back() + count);
    }
  }

  /// Makes it `blocks` blocks of `count` elements.
  void assign(std::size_t count, int blocks = 1) noexcept {
    largest_ = count;
    blocks_ = blocks;
    starts_.clear();
  }

  /// For equal blocks, `block` may lie beyond the last.
  [[nodiscard]] std::size_t start(int block) const noexcept {
    const auto index = static_cast<std::size_t>(block);
    return starts_.empty() ? index * largest_ : starts_[index];
  }
  [[nodiscard]] std::size_t count(int block, int blocks = 1) const noexcept {
    return start(block + blocks) - start(block);
  }
  [[nodiscard]] std::size_t total() const noexcept { return start(blocks_); }
  [[nodiscard]] std::size_t largest() const noexcept { return largest_; }
  [[nodiscard]] int blocks() const noexcept { return blocks_; }
  [[nodiscard]] bool is_even() const noexcept {
    return total() == largest_ * static_cast<std::size_t>(blocks_);
  }

 private:
  std::size_t largest_ = 0;
  int blocks_ = 1;
  std::vector<std::size_t> starts_;
};

/// The input or the output of a collective. A rank that has no such buffer still knows its blocks.
struct Operand {
  /// Makes `buffer` its only block.
  void assign(const ConstBuffer& buffer) noexcept {
    memory.assign(buffer);
    blocks.assign(buffer.count());
  }

  Region memory;
  Partition blocks;
};

/// What a schedule is run on.
struct Operands {
  CollectiveKind kind = CollectiveKind::barrier;
  int root = 0;
  ElementType type;
  Operand input;
  Operand output;
  /// The most elements in any block of any rank, which an all-to-all's own counts need not show.
  std::size_t largest_block = 0;
  bool uneven = false;
  bool in_place = false;
  /// Some rank has its buffers on a GPU, and the data travels over the host's links.
  bool is_staged = false;
};

/// Whether the collective has no data, on any rank.
inline bool is_empty(const Operands& operands) noexcept { return operands.largest_block == 0; }

/// Operands for the library's own data, which needs no checks. `output` has `blocks` equal blocks.
/// `input` has as many for an all-to-all, and otherwise one.
inline Operands internal_operands(CollectiveKind kind, const ConstBuffer& input,
                                  const Buffer& output, int blocks) {
  const std::size_t count = output.count() / static_cast<std::size_t>(blocks);
  return {
      .kind = kind,
      .type = output.type(),
      .input = {Region(input), Partition(count, kind == CollectiveKind::all_to_all ? blocks : 1)},
      .output = {Region(output), Partition(count, blocks)},
      .largest_block = count};
}

}  // namespace antiphon
