#pragma once

#include <antiphon/envelope.hpp>

#include "actors/protocol/context.hpp"
#include "runtime/system/queue_map.hpp"
#include "transport/peer_id.hpp"

#include <cstddef>
#include <cstdint>

namespace antiphon {

/// What a receive waits for. An any-source receive is a pattern whose source is `any_peer`.
struct Pattern {
  static constexpr PeerId any_peer = -1;

  Context context = world_context;
  PeerId source = any_peer;
  TagFilter tag;

  friend bool operator==(const Pattern&, const Pattern&) = default;

  struct Hash {
    std::size_t operator()(const Pattern& pattern) const noexcept {
      const std::uint64_t number = pattern.tag.tag().value_or(Tag{-1}).value;
      return splitmix64(number +
                        splitmix64(pattern.context + static_cast<std::uint64_t>(pattern.source)));
    }
  };
};

template <class Queue>
using PatternMap = QueueMap<Pattern, Queue, Pattern::Hash>;

/// What a message is matched by. `serial` grows with each message.
struct MatchKey {
  Context context = world_context;
  Context base_context = world_context;
  PeerId source = 0;
  Tag tag;
  std::uint64_t serial = 0;
  bool has_just_arrived = false;  ///< It has been neither stored nor matched before.
};

}  // namespace antiphon
