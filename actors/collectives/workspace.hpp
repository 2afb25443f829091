#pragma once

#include "actors/collectives/plan.hpp"
#include "runtime/bounce.hpp"

#include <array>
#include <memory>

namespace antiphon {

/// The units that a step acts on, in each of its places.
struct Range {
  std::size_t segment;
  std::size_t begin;  ///< Within the segment.
  std::size_t count;
};

/// The four spaces of an execution: it knows where each segment of each block lies, and has the
/// scratch memory for those in flight.
class Workspace {
 public:
  Workspace(const Operands& operands, const Arithmetic& arithmetic, const Plan& plan);

  /// At least one.
  [[nodiscard]] std::size_t segments() const noexcept { return segments_; }
  [[nodiscard]] std::size_t window() const noexcept { return window_; }
  [[nodiscard]] Range range_of(const Step& step, std::size_t segment) const noexcept;

  /// `operand` is 0 or 1: a step reads two places at most.
  [[nodiscard]] Bytes read(Place place, const Range& range, std::size_t operand = 0) {
    const Spot spot = locate(place, range);
    return spot.region != nullptr ? bounces_[operand].read(*spot.region, spot.offset, spot.bytes)
                                  : Bytes(scratch_.get() + spot.offset, spot.bytes);
  }
  /// Calls `fill` with the span to write.
  template <class Fill>
  void write(Place place, const Range& range, Fill fill) {
    if (const Spot spot = locate(place, range); spot.region != nullptr) {
      bounces_[2].write(*spot.region, spot.offset, spot.bytes, fill);
    } else {
      fill(MutableBytes(scratch_.get() + spot.offset, spot.bytes));
    }
  }
  /// Empty unless it is contiguous.
  [[nodiscard]] MutableBytes in_place(Place place, const Range& range) const noexcept;

 private:
  /// Bytes of a region, or else of the scratch memory.
  struct Spot {
    const Region* region;
    std::size_t offset;
    std::size_t bytes;
  };

  [[nodiscard]] const Partition& blocks_of(Space space) const noexcept;
  [[nodiscard]] std::size_t scratch_units(int block) const noexcept;
  [[nodiscard]] Spot locate(Place place, const Range& range) const noexcept;

  const Operands& operands_;
  const Arithmetic& arithmetic_;
  Partition slots_;
  const Partition* cells_ = &slots_;  ///< The blocks of the scratch spaces.
  std::size_t segment_units_;
  std::size_t segments_;
  std::size_t window_;
  bool partials_in_output_;
  std::size_t spare_offset_ = 0;   ///< Within one segment's scratch memory.
  std::size_t scratch_bytes_ = 0;  ///< For one segment.
  std::unique_ptr<std::byte[]> scratch_;
  std::array<Bounce, 3> bounces_;
};

constexpr Form form_of(Space space) noexcept {
  return space == Space::partial ? Form::partial : Form::element;
}

}  // namespace antiphon
