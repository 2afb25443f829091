#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace antiphon {

/// Where a step finds or leaves its elements.
enum class Space : std::uint8_t {
  input,    ///< The caller's, only read.
  partial,  ///< Unfinished reductions, in the accumulator's type.
  output,   ///< The caller's. Reducing into it finishes the reduction.
};

/// The `index`th of the 2^`depth` nearly equal parts of a segment.
struct Piece {
  std::uint32_t index = 0;
  std::uint32_t depth = 0;

  [[nodiscard]] constexpr Piece half(bool upper) const noexcept {
    return {(2 * index) + (upper ? 1 : 0), depth + 1};
  }
  /// Where it begins and ends in a segment of `count` elements.
  [[nodiscard]] constexpr std::size_t begin(std::size_t count) const noexcept {
    return (count * index) >> depth;
  }
  [[nodiscard]] constexpr std::size_t end(std::size_t count) const noexcept {
    return (count * (index + 1)) >> depth;
  }
};

enum class Action : std::uint8_t {
  send,     ///< Send `from` to the peer.
  signal,   ///< Send the peer nothing but a frame.
  receive,  ///< Copy what the peer sends into `to`.
  reduce,   ///< Combine `from` with what the peer sends out of its `theirs`, into `to`.
  await,    ///< Wait for the peer's signal.
  prepare,  ///< Multiply the input by this rank's factor, into the partial space.
  finish,   ///< Finish the reduction of `from`, which has no other rank to wait for.
};

struct Step {
  Action action = Action::signal;
  int peer = -1;
  Piece piece{};  // NOLINT(readability-redundant-member-init): lets callers leave it out
  Space from = Space::output;
  Space theirs = Space::output;
  Space to = Space::output;

  [[nodiscard]] constexpr bool sends() const noexcept { return action <= Action::signal; }
  [[nodiscard]] constexpr bool receives() const noexcept {
    return action >= Action::receive && action <= Action::await;
  }
};

/// What one rank does for each segment of a buffer, in order. Segments are independent, and the
/// executor keeps a few in flight, so every schedule is pipelined and none depends on the count.
///
/// Two ranks must list the frames between them in the same order. And a rank must not be able to
/// finish a segment before those it sends to have begun it, which bounds what can arrive early.
using Schedule = std::vector<Step>;

}  // namespace antiphon
