#pragma once

#include "actors/algorithms/workspace.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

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
  ScheduleExecutor(const Operands& operands, const Arithmetic& arithmetic, const Plan& plan);

  /// Goes back to the first step. The operands may then point to other memory of the same shape.
  void restart() noexcept {
    finished_segments_ = next_cursor_ = 0;
    for (std::size_t index = 0; index < workspace_.window(); ++index) {
      cursors_[index] = {index, 0};
    }
  }

  /// Does the steps that can be done now, up to `slice_bytes` of them.
  Progress advance(StepIo& io);

  /// The rank that the oldest segment is waiting for, if any.
  [[nodiscard]] std::optional<int> awaited_rank() const noexcept;

 private:
  /// The position in one of the segments that are in flight. It visits every `window`th segment.
  struct Cursor {
    std::size_t segment;
    std::size_t step;
  };

  [[nodiscard]] bool can_skip(const Step& step, const Range& range) const noexcept;
  // These return false if the step must be tried again.
  bool perform(const Step& step, const Range& range, StepIo& io);
  bool perform_send(const Step& step, const Range& range, StepIo& io);
  bool perform_receive(const Step& step, const Range& range, StepIo& io);
  bool perform_custom(const Step& step, const Range& range, StepIo& io);
  void perform_locally(const Step& step, const Range& range);

  std::optional<Bytes> receive(const Step& step, const Range& range, StepIo& io,
                               MutableBytes place) const;
  bool combine_and_refill(const Step& step, const Range& range, StepIo& io);
  void combine(const Step& step, const Range& range, Bytes other);
  void copy(Place to, const Range& range, Bytes from);
  void finish(Place to, const Range& range, Bytes from, Space space);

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
  Processor::Memory undivided_sum_;
  std::optional<std::size_t> custom_segment_;  ///< The segment that waits for a user's function.
};

}  // namespace antiphon
