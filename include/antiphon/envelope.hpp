#pragma once

#include <antiphon/data_type.hpp>
#include <antiphon/export.hpp>

#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

namespace antiphon {

/// A message's tag. Programs may use every 64-bit value. It is a separate type so that a rank and a
/// tag cannot be swapped by mistake.
struct Tag {
  constexpr Tag() noexcept = default;
  constexpr explicit Tag(std::integral auto number) noexcept
      : value(static_cast<std::uint64_t>(number)) {}

  friend constexpr auto operator<=>(Tag, Tag) = default;

  std::uint64_t value = 0;
};

ANTIPHON_API std::ostream& operator<<(std::ostream& out, Tag tag);

struct AnyTag {};
struct AnySource {};
inline constexpr AnyTag any_tag;
inline constexpr AnySource any_source;

/// A null peer, like `MPI_PROC_NULL`. A send to it, or a receive from it, completes at once and
/// does nothing. Its value is not -1, which rank arithmetic produces too easily by mistake.
inline constexpr int no_rank = std::numeric_limits<int>::min();

/// The tags that a receive accepts: one, or any.
class TagFilter {
 public:
  constexpr TagFilter(Tag tag = {}) noexcept : tag_(tag) {}
  constexpr TagFilter(AnyTag /*any*/) noexcept {}

  /// Empty for `any_tag`.
  [[nodiscard]] constexpr std::optional<Tag> tag() const noexcept { return tag_; }

  friend constexpr bool operator==(const TagFilter&, const TagFilter&) = default;

 private:
  std::optional<Tag> tag_;
};

/// The senders that a receive accepts: one rank, a set of ranks, or any.
class SourceFilter {
 public:
  SourceFilter(int rank) noexcept : ranks_(rank) {}
  SourceFilter(std::vector<int> ranks) noexcept : ranks_(std::move(ranks)) {}
  SourceFilter(std::initializer_list<int> ranks) : ranks_(std::vector<int>(ranks)) {}
  SourceFilter(AnySource any) noexcept : ranks_(any) {}

  [[nodiscard]] bool any() const noexcept { return std::holds_alternative<AnySource>(ranks_); }

  /// Empty for `any_source`.
  [[nodiscard]] std::span<const int> ranks() const noexcept {
    if (const auto* set = std::get_if<std::vector<int>>(&ranks_)) {
      return *set;
    }
    const int* one = std::get_if<int>(&ranks_);
    return {one, one != nullptr ? 1U : 0U};
  }

 private:
  std::variant<AnySource, int, std::vector<int>> ranks_;
};

/// The result of a receive into a buffer.
struct Status {
  int source = 0;
  Tag tag;
  std::size_t count = 0;  ///< Elements received, which may be fewer than the buffer holds.

  friend constexpr bool operator==(const Status&, const Status&) = default;
};

/// The result of `probe` or `discard`. `count` and `type` are those of the first part.
struct Envelope : Status {
  ElementType type;
  std::size_t part_count = 0;
};

/// The result of a receive that owned its buffer: the status, and that buffer.
template <class T>
struct Received : Status {
  T data;
};

}  // namespace antiphon
