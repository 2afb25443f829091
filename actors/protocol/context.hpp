#pragma once

#include "runtime/system/hash.hpp"

#include <cstdint>

namespace antiphon {

/// Names a group or a keyed view of one, the same on every rank. Collectives are ordered, and
/// messages matched, within a context.
using Context = std::uint64_t;

inline constexpr Context world_context = 0;

/// The keys of one parent never collide. Any other two contexts do with a chance of 2^-64.
constexpr Context keyed_context(Context parent, std::uint64_t key) noexcept {
  return mix(parent, key);
}

/// Where the contexts of `parent`'s new groups begin. No key leads there but by chance.
constexpr Context child_context(Context parent) noexcept { return scramble(~scramble(parent)) + 1; }

}  // namespace antiphon
