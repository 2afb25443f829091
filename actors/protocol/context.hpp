#pragma once

#include "runtime/system/hash.hpp"

#include <cstdint>

namespace antiphon {

/// Names a group, or a keyed view of a group, and is the same on every rank. Collectives are
/// ordered, and messages are matched, within a context. The *base context* of a keyed view is the
/// context of its group.
using Context = std::uint64_t;

inline constexpr Context world_context = 0;

/// The keys of one parent never collide. Any other two contexts do with a chance of 2^-64.
constexpr Context keyed_context(Context parent, std::uint64_t key) noexcept {
  return hash_combine(parent, key);
}

/// The seed for the contexts of groups that are made from `parent`. It differs from its keys'.
constexpr Context child_context(Context parent) noexcept {
  return splitmix64(~splitmix64(parent)) + 1;
}

}  // namespace antiphon
