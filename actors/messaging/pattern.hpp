#pragma once

#include <antiphon/envelope.hpp>

#include "actors/protocol/context.hpp"

#include <cstddef>
#include <unordered_map>

namespace antiphon {

/// The key of the matching indexes: what a receive waits for, or what a message would satisfy.
struct Pattern {
  static constexpr int any_rank = -1;

  Context context = world_context;
  int source = any_rank;
  TagFilter tag;

  friend bool operator==(const Pattern&, const Pattern&) = default;

  struct Hash {
    std::size_t operator()(const Pattern& pattern) const noexcept {
      const std::uint64_t number = pattern.tag.tag().value_or(Tag{-1}).value;
      return scramble(number +
                      scramble(pattern.context + static_cast<std::uint64_t>(pattern.source)));
    }
  };
};

template <class T>
using PatternMap = std::unordered_map<Pattern, T, Pattern::Hash>;

}  // namespace antiphon
