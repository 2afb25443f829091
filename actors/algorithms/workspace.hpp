#pragma once

#include "actors/algorithms/arithmetic.hpp"
#include "actors/algorithms/operands.hpp"
#include "actors/algorithms/plan.hpp"

#include <array>

namespace antiphon {

/// The units of one segment that a step acts on.
struct Range {
  std::size_t segment;
  std::size_t begin;  ///< Within the segment.
  std::size_t count;
};

/// The memory of a schedule's four `Space`s. It finds each segment of each block, and owns the
/// scratch memory for the segments that are in flight.
class Workspace {
 public:
  Workspace(const Operands& operands, const Arithmetic& arithmetic, const Plan& plan);

  /// At least one.
  [[nodiscard]] std::size_t segments() const noexcept { return segments_; }
  [[nodiscard]] std::size_t window() const noexcept { return window_; }
  [[nodiscard]] Range range_of(const Step& step, std::size_t segment) const noexcept;

  /// Strided data is packed into memory that belongs to `operand`, which is 0 or 1.
  [[nodiscard]] Bytes read(Place place, const Range& range, std::size_t operand = 0) {
    const Location location = locate(place, range);
    if (const std::byte* const data = find(location)) {
      return {data, location.bytes};
    }
    const MutableBytes copy = packed_[operand].get(arithmetic_.processor, location.bytes);
    arithmetic_.processor.read(*location.region, location.offset, copy);
    return copy;
  }

  /// Calls `fill` with the span to write.
  template <class Fill>
  void write(Place place, const Range& range, Fill fill) {
    const Location location = locate(place, range);
    if (std::byte* const data = find(location)) {
      fill(MutableBytes(data, location.bytes));
      return;
    }
    const MutableBytes copy = packed_[2].get(arithmetic_.processor, location.bytes);
    fill(copy);
    arithmetic_.processor.write(*location.region, location.offset, copy);
  }
  /// Empty unless it is contiguous.
  [[nodiscard]] MutableBytes in_place(Place place, const Range& range) const noexcept;

 private:
  /// Some bytes of `region`, or of the scratch memory if that is null.
  struct Location {
    const Region* region;
    std::size_t offset;
    std::size_t bytes;
  };

  [[nodiscard]] const Partition& blocks_of(Space space) const noexcept;
  [[nodiscard]] std::size_t scratch_units(int block) const noexcept;
  [[nodiscard]] Location locate(Place place, const Range& range) const noexcept;
  /// Null unless it is contiguous.
  [[nodiscard]] std::byte* find(const Location& location) const noexcept {
    return location.region != nullptr ? location.region->find(location.offset, location.bytes)
                                      : scratch_.data() + location.offset;
  }

  const Operands& operands_;
  const Arithmetic& arithmetic_;
  Partition equal_blocks_;
  const Partition* scratch_blocks_ = &equal_blocks_;  ///< How the scratch spaces are divided.
  std::size_t segment_units_;
  std::size_t segments_;
  std::size_t window_;
  bool partials_in_output_;
  std::size_t spare_offset_ = 0;   ///< Within one segment's scratch memory.
  std::size_t scratch_bytes_ = 0;  ///< For one segment.
  Processor::Memory scratch_memory_;
  MutableBytes scratch_;
  std::array<Processor::Memory, 3> packed_;  ///< For two strided inputs and a strided output.
};

constexpr Form form_of(Space space) noexcept {
  return space == Space::partial ? Form::partial : Form::element;
}

}  // namespace antiphon
