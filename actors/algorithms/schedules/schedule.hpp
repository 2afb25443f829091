// A schedule is one rank's part of a collective, as data: a list of steps that send, receive, copy
// and reduce. The executor runs it. A schedule knows nothing of counts, types, transports or
// devices.
//
// Data is addressed from large to small:
//
//     space    one of the four buffers of a collective
//     block    one rank's share of a space, in a collective that divides its buffer among the ranks
//     segment  the part of every block that one pass over the steps handles
//     piece    a half, a quarter, ... of a segment, for recursive halving
//
// For example, these steps gather one block from rank 1 on rank 0:
//
//     rank 0: Step::local(Action::copy, {Space::input}, {Space::output, 0}),
//             Step::receive(1, {Space::output, 1})
//     rank 1: Step::send(0, {Space::input})
//
// schedule_key.hpp says how to add a collective.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace antiphon {

/// The buffers that a step can read and write.
enum class Space : std::uint8_t {
  input,    ///< The caller's input, which is only read.
  output,   ///< The caller's output.
  partial,  ///< The executor's memory for partial results, in the accumulator's type.
  scratch,  ///< The executor's memory for elements that are forwarded or discarded.
};

/// One block of a space. A buffer that is not divided among the ranks has only block 0.
struct Place {
  Space space = Space::output;
  int block = 0;

  friend constexpr bool operator==(Place, Place) = default;
};

/// Part number `index` of the 2^`depth` nearly equal parts of a segment. The default is all of it.
struct Piece {
  std::uint32_t index = 0;
  std::uint32_t depth = 0;

  [[nodiscard]] constexpr Piece half(bool upper) const noexcept {
    return {(2 * index) + (upper ? 1 : 0), depth + 1};
  }
  /// The piece's first element, and its end, in a segment of `count` elements.
  [[nodiscard]] constexpr std::size_t begin(std::size_t count) const noexcept {
    return (count * index) >> depth;
  }
  [[nodiscard]] constexpr std::size_t end(std::size_t count) const noexcept {
    return (count * (index + 1)) >> depth;
  }
};

/// What a step does. A `reduce` or `combine` into any space but `partial` also finishes the result.
enum class Action : std::uint8_t {
  send,                ///< Send `from` to the peer.
  signal,              ///< Send the peer a frame without data.
  receive,             ///< Copy what the peer sends into `to`.
  reduce,              ///< Reduce `from` with the peer's data, into `to`.
  receive_and_finish,  ///< Like `finish`, for the peer's data.
  wait_for_signal,     ///< Wait for the peer's signal.
  copy,                ///< Copy `from` into `to`.
  combine,             ///< Reduce `from` with `other`, into `to`.
  prepare,             ///< Multiply `from` by this rank's factor, into `to`.
  finish,              ///< Convert `from` to the element type, dividing an average, into `to`.
  fill,                ///< Fill `to` with the reduction's identity.
};

/// One step. Make it with a static function, and adjust it with the members that return a copy.
struct Step {
  Action action = Action::signal;
  int peer = -1;  ///< The peer's rank in the group.
  // NOLINTBEGIN(readability-redundant-member-init): lets callers leave them out
  Place from{};
  /// The second operand. In a step that receives, the space is the one that the peer sends from,
  /// which tells whether elements or partial results arrive.
  Place other{};
  Place to{};
  /// The step's length is that of `blocks` blocks starting at `extent`, or of their `piece`. Only a
  /// schedule for `Algorithm::latency` may have steps of several blocks.
  Place extent{};
  int blocks = 1;
  Piece piece{};
  // NOLINTEND(readability-redundant-member-init)
  /// Whether `other` holds the data of lower ranks than `from`, and so is the left operand.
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

  /// The step, for one piece of the segment.
  [[nodiscard]] constexpr Step of(Piece part) const noexcept {
    Step step = *this;
    step.piece = part;
    return step;
  }
  /// The step, with the length of `count` blocks starting at `place`.
  [[nodiscard]] constexpr Step sized_as(Place place, int count = 1) const noexcept {
    Step step = *this;
    step.extent = place;
    step.blocks = count;
    return step;
  }
  /// The step, for `count` consecutive blocks.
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
    return action >= Action::receive && action <= Action::wait_for_signal;
  }
};

/// The steps that one rank runs, in order, for each segment. Segments are independent, and the
/// executor keeps a few in flight, so every schedule is pipelined. A schedule must follow these
/// rules:
///
/// - Two ranks list the frames between them in the same order.
/// - A reduction combines the ranks in the order of the pairwise tree; see tree.hpp.
/// - A rank cannot finish a segment before the ranks that it sends to have begun it. This limits
///   how much data arrives early. `make_schedule` appends the acknowledgements that ensure it.
/// - A schedule for `Algorithm::latency` has exactly the barrier's frames.
using Schedule = std::vector<Step>;

/// Puts a local step where it runs while the first frames are on their way.
inline void insert_after_first_sends(Schedule& steps, const Step& local) {
  steps.insert(std::ranges::find_if_not(steps, &Step::sends), local);
}

}  // namespace antiphon
