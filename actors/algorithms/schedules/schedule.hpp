#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace antiphon {

/// Where a step finds or leaves its elements.
enum class Space : std::uint8_t {
  input,    ///< The caller's, only read.
  output,   ///< The caller's.
  partial,  ///< The executor's: unfinished reductions, in the accumulator's type.
  spare,    ///< The executor's: elements on their way.
};

/// A block of a space. A buffer that is not divided among the ranks has only block 0.
struct Place {
  Space space = Space::output;
  int block = 0;

  friend constexpr bool operator==(Place, Place) = default;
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

/// Whatever reduces into another space than `partial` also finishes the reduction.
enum class Action : std::uint8_t {
  send,     ///< Send `from` to the peer.
  signal,   ///< Send the peer nothing but a frame.
  receive,  ///< Copy what the peer sends into `to`.
  reduce,   ///< Combine `from` with what the peer sends out of the space of `other`, into `to`.
  adopt,    ///< Finish what the peer sends out of the space of `other`, into `to`.
  await,    ///< Wait for the peer's signal.
  copy,     ///< Copy `from` into `to`.
  combine,  ///< Combine `from` with `other`, into `to`.
  prepare,  ///< Multiply `from` by this rank's factor, into `to`.
  finish,   ///< Finish the reduction of `from`, into `to`.
  fill,     ///< Fill `to` with the reduction's identity.
};

struct Step {
  Action action = Action::signal;
  int peer = -1;  ///< Its rank in the group: schedules know of no other.
  // NOLINTBEGIN(readability-redundant-member-init): lets callers leave them out
  Place from{};
  Place other{};
  Place to{};
  /// The step acts on as many elements as `blocks` blocks from `extent` on have, or on a piece.
  Place extent{};
  int blocks = 1;
  Piece piece{};
  // NOLINTEND(readability-redundant-member-init)
  /// Whether `other` stands for lower ranks than `from`, and so is the left operand.
  bool other_first = false;

  static constexpr Step send(int peer, Place from) noexcept {
    return {.action = Action::send, .peer = peer, .from = from, .extent = from};
  }
  static constexpr Step receive(int peer, Place to) noexcept {
    return {.action = Action::receive, .peer = peer, .other = to, .to = to, .extent = to};
  }
  static constexpr Step reduce(int peer, Place own, Space theirs, Place to) noexcept {
    return {.action = Action::reduce,
            .peer = peer,
            .from = own,
            .other = {theirs},
            .to = to,
            .extent = own};
  }
  static constexpr Step combine(Place own, Place other, Place to) noexcept {
    return {.action = Action::combine, .from = own, .other = other, .to = to, .extent = own};
  }
  /// A `copy`, `prepare`, `finish` or `fill`.
  static constexpr Step local(Action action, Place from, Place to) noexcept {
    return {.action = action, .from = from, .to = to, .extent = from};
  }

  [[nodiscard]] constexpr Step of(Piece part) const noexcept {
    Step step = *this;
    step.piece = part;
    return step;
  }
  [[nodiscard]] constexpr Step sized_as(Place place, int count = 1) const noexcept {
    Step step = *this;
    step.extent = place;
    step.blocks = count;
    return step;
  }
  [[nodiscard]] constexpr Step spanning(int count) const noexcept {
    return sized_as(extent, count);
  }
  [[nodiscard]] constexpr Step with_other_first(bool first) const noexcept {
    Step step = *this;
    step.other_first = first;
    return step;
  }

  [[nodiscard]] constexpr bool sends() const noexcept { return action <= Action::signal; }
  [[nodiscard]] constexpr bool receives() const noexcept {
    return action >= Action::receive && action <= Action::await;
  }
};

/// What one rank does for each segment of its blocks, in order. Segments are independent, and the
/// executor keeps a few in flight, so every schedule is pipelined and none depends on the count.
///
/// Two ranks must list the frames between them in the same order. And a rank must not be able to
/// finish a segment before those it sends to have begun it, which bounds what can arrive early.
///
/// A schedule for small data has one segment, so a step may span blocks. It also has just the
/// barrier's frames, and can ride on those of the agreement.
using Schedule = std::vector<Step>;

}  // namespace antiphon
