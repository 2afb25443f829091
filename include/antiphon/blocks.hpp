#pragma once

#include <antiphon/buffer.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace antiphon {

namespace detail {

/// A range whose elements convert to `View`, and which is not itself a buffer.
template <class Range, class View>
concept RangeOfBuffers =
    std::ranges::input_range<Range> && !ElementRange<Range> &&
    std::convertible_to<std::conditional_t<std::ranges::borrowed_range<Range>,
                                           std::ranges::range_reference_t<Range>,
                                           std::ranges::range_value_t<Range>>,
                        View>;

}  // namespace detail

/// Several buffers, all borrowed: `{a, b, c}`, or a range such as a vector of vectors.
template <class Void>
class BasicBufferList {
 public:
  using View = BasicBuffer<Void>;

  BasicBufferList() = default;
  BasicBufferList(std::initializer_list<View> buffers) : buffers_(buffers) {}

  template <detail::RangeOfBuffers<View> Range>
  BasicBufferList(Range&& buffers) {  // NOLINT(bugprone-forwarding-reference-overload): constrained
    for (auto&& buffer : buffers) {
      buffers_.emplace_back(buffer);
    }
  }

  [[nodiscard]] auto begin() const noexcept { return buffers_.begin(); }
  [[nodiscard]] auto end() const noexcept { return buffers_.end(); }
  [[nodiscard]] std::size_t size() const noexcept { return buffers_.size(); }
  [[nodiscard]] const View& operator[](std::size_t index) const noexcept { return buffers_[index]; }

 private:
  std::vector<View> buffers_;
};

using BufferList = BasicBufferList<void>;
using ConstBufferList = BasicBufferList<const void>;

/// A number of elements for each rank: `{2, 0, 5}`, or any range of integers.
class Counts {
 public:
  Counts() = default;
  Counts(std::initializer_list<std::int64_t> counts) : counts_(counts) {}

  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  Counts(const Range& counts) {
    for (const auto count : counts) {
      counts_.push_back(static_cast<std::int64_t>(count));
    }
  }

  [[nodiscard]] std::span<const std::int64_t> values() const noexcept { return counts_; }

 private:
  std::vector<std::int64_t> counts_;
};

/// Which of its three forms a `Blocks` has. That determines which of its accessors are meaningful.
enum class BlockForm : std::uint8_t { even, counted, listed };

/// One block of elements for each rank of a group, in rank order. It borrows the elements, and has
/// three forms:
///
///     buffer              equal blocks, back to back
///     {buffer, counts}    blocks of those counts, back to back; any may be zero
///     a list of buffers   a range or a `BufferList`: one buffer for each block, all of one type
template <class Void>
class BasicBlocks {
 public:
  using View = BasicBuffer<Void>;
  using List = BasicBufferList<Void>;

  BasicBlocks() = default;

  template <std::convertible_to<View> T>
  BasicBlocks(T&& buffer)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : buffer_(std::forward<T>(buffer)) {}

  BasicBlocks(const View& buffer, Counts counts)
      : form_(BlockForm::counted), buffer_(buffer), counts_(std::move(counts)) {}

  template <detail::RangeOfBuffers<View> Range>
  BasicBlocks(Range&& list)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : form_(BlockForm::listed), list_(std::forward<Range>(list)) {}

  template <std::same_as<void> Mutable>
    requires std::is_const_v<Void>
  BasicBlocks(const BasicBlocks<Mutable>& other)
      : form_(other.form()),
        buffer_(other.buffer()),
        counts_(other.counts()),
        list_(other.list()) {}

  [[nodiscard]] BlockForm form() const noexcept { return form_; }
  [[nodiscard]] const View& buffer() const noexcept { return buffer_; }
  [[nodiscard]] const Counts& counts() const noexcept { return counts_; }
  [[nodiscard]] const List& list() const noexcept { return list_; }

 private:
  BlockForm form_ = BlockForm::even;
  View buffer_;
  Counts counts_;
  List list_;
};

using Blocks = BasicBlocks<void>;
using ConstBlocks = BasicBlocks<const void>;

}  // namespace antiphon
