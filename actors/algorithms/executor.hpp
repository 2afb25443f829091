#pragma once

#include "actors/algorithms/workspace.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace antiphon {

/// How an executor exchanges data with the other ranks of its group. Nothing here blocks.
class StepIo {
 public:
  virtual ~StepIo() = default;

  /// Whether a `send` of so many bytes would begin now.
  virtual bool has_room(int /*rank*/, std::size_t /*bytes*/) { return true; }
  /// Returns false if it must be called again, with the same data. `is_stable` says that `data`
  /// stays where it is until then.
  virtual bool send(int rank, std::uint64_t segment, Bytes data, bool is_stable) = 0;
  /// The next data from `rank` for `segment`, if it has arrived. It is valid until `release`. If
  /// `place` is not empty, the data is bound for there, and may be put there directly.
  virtual std::optional<Bytes> receive(int rank, std::uint64_t segment, MutableBytes place) = 0;
  /// The data of the last `receive`, if it may be overwritten and sent back right after `release`.
  virtual MutableBytes reusable(int /*rank*/) { return {}; }
  /// Ends the use of that data. Returns false if the peer withdrew it while it was being read.
  virtual bool release(int rank) = 0;
};

/// Runs a schedule for each segment of a collective's blocks. Every collective uses this executor.
class ScheduleExecutor {
 public:
  /// `operands` and `arithmetic` must outlive it.
  [[gnu::noinline]] ScheduleExecutor(const Operands& operands, const Arithmetic& arithmetic,
                                     const Plan& plan);

  /// Goes back to the first step, with other `operands` of the same shape.
  void restart(const Operands& operands) noexcept {
    workspace_.set_operands(operands);
    finished_segments_ = next_cursor_ = 0;
    for (std::size_t index = 0; index < workspace_.window(); ++index) {
      cursors_[index] = {index, 0};
    }
  }

  /// Does the steps that can be done now, up to `slice_bytes` of them.
  Progress advance(StepIo& io);

  /// The scratch memory that it has allocated.
  [[nodiscard]] std::size_t memory_bytes() const noexcept {
    return workspace_.memory_bytes() + undivided_sum_.capacity();
  }
  /// The rank that the oldest segment is waiting for, if any.
  [[nodiscard]] std::optional<int> awaited_rank() const noexcept;

 private:
  /// The position in one of the segments that are in flight. It visits every `window`th segment.
  struct Cursor {
    std::size_t segment;
    std::size_t step;
  };

  /// A step of one segment, with the memory that it acts on.
  struct BoundStep {
    const Step* step = nullptr;
    Range range;
    bool is_skipped = false;
    Location from;
    Location other;
    Location to;
  };
  /// How many are cached, so that a step which is retried or restarted is not bound again.
  static constexpr std::size_t max_bound_steps = 32;

  [[nodiscard]] BoundStep bind(const Step& step, std::size_t segment) const noexcept;
  [[nodiscard]] bool can_skip(const Step& step, const Range& range) const noexcept;
  // These return false if the step must be tried again.
  bool perform(const BoundStep& bound, StepIo& io);
  bool perform_send(const BoundStep& bound, StepIo& io);
  bool perform_receive(const BoundStep& bound, StepIo& io);
  bool perform_custom(const BoundStep& bound, StepIo& io);
  void perform_locally(const BoundStep& bound);

  static std::optional<Bytes> receive(const BoundStep& bound, StepIo& io, MutableBytes place);
  bool combine_and_refill(const BoundStep& bound, StepIo& io);
  void combine(const BoundStep& bound, Bytes other);
  void copy(const Location& to, Bytes from);
  void finish(const BoundStep& bound, Bytes from, Form form);

  const Schedule& steps_;
  const Arithmetic& arithmetic_;
  Workspace workspace_;
  Algorithm algorithm_;
  bool is_pairwise_exchange_;
  bool bypasses_cache_;
  Bytes refilled_;  ///< What the next step sends, if `combine_and_refill` has put it in place.
  std::size_t finished_segments_ = 0;
  std::size_t next_cursor_ = 0;
  std::array<Cursor, Plan::max_window> cursors_;  ///< Only the first `window` are initialised.
  std::vector<BoundStep> bound_steps_;
  Processor::Memory undivided_sum_;
  std::optional<std::size_t> custom_segment_;  ///< The segment that waits for a user's function.
};

}  // namespace antiphon
