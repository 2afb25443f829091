#pragma once

#include "actors/algorithms/arithmetic.hpp"
#include "actors/algorithms/operands.hpp"
#include "actors/algorithms/plan.hpp"

#include <array>
#include <cstddef>
#include <cstdint>

namespace antiphon {

/// The units of one segment that a step acts on.
struct Range {
  std::size_t segment = 0;
  std::size_t begin = 0;  ///< Within the segment.
  std::size_t count = 0;
};

/// Some bytes of a `Workspace`.
struct Location {
  enum Area : std::uint8_t { input, output, scratch };

  Area area = input;
  Form form = Form::element;
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// The memory of a schedule's four `Space`s. It finds each segment of each block, and owns the
/// scratch memory for the segments that are in flight.
class Workspace {
 public:
  Workspace(const Operands& operands, const Arithmetic& arithmetic, const Plan& plan);

  /// Moves to other operands of the same shape. Locations stay valid.
  void set_operands(const Operands& operands) noexcept {
    operands_ = &operands;
    areas_ = {&operands.input.memory, &operands.output.memory, &scratch_};
  }

  /// At least one.
  [[nodiscard]] std::size_t segments() const noexcept { return segments_; }
  [[nodiscard]] std::size_t window() const noexcept { return window_; }
  [[nodiscard]] std::size_t memory_bytes() const noexcept {
    return scratch_memory_.capacity() + packed_[0].capacity() + packed_[1].capacity() +
           packed_[2].capacity();
  }
  [[nodiscard]] Range range_of(const Step& step, std::size_t segment) const noexcept;
  [[nodiscard]] Location locate(Place place, const Range& range) const noexcept;

  /// Empty unless `location` is contiguous.
  [[nodiscard]] MutableBytes in_place(const Location& location) const noexcept {
    std::byte* const data = find(location);
    return {data, data != nullptr ? location.bytes : 0};
  }

  /// Strided data is packed into memory that belongs to `operand`, which is 0 or 1.
  [[nodiscard]] Bytes read(const Location& location, std::size_t operand = 0) {
    const std::byte* const data = find(location);
    return data != nullptr ? Bytes(data, location.bytes) : pack(location, operand);
  }

  /// Calls `fill` with the span to write.
  template <class Fill>
  void write(const Location& location, Fill fill) {
    std::byte* const data = find(location);
    const MutableBytes to = data != nullptr ? MutableBytes(data, location.bytes)
                                            : packed_[2].get(arithmetic_.processor, location.bytes);
    fill(to);
    if (data == nullptr) {
      arithmetic_.processor.write(*areas_[location.area], location.offset, to);
    }
  }

 private:
  [[nodiscard]] const Partition& blocks_of(Space space) const noexcept;
  [[nodiscard]] std::size_t scratch_units(int block) const noexcept;
  [[nodiscard]] std::byte* find(const Location& location) const noexcept {
    return areas_[location.area]->find(location.offset, location.bytes);
  }
  [[nodiscard]] Bytes pack(const Location& location, std::size_t operand);

  const Operands* operands_ = nullptr;
  std::array<const Region*, 3> areas_{};
  const Arithmetic& arithmetic_;
  Partition scratch_blocks_;  ///< How the scratch spaces are divided.
  std::size_t segment_units_;
  std::size_t segments_;
  std::size_t window_;
  bool partials_in_output_;
  std::size_t spare_offset_ = 0;   ///< Within one segment's scratch memory.
  std::size_t scratch_bytes_ = 0;  ///< For one segment.
  Processor::Memory scratch_memory_;
  Region scratch_;
  std::array<Processor::Memory, 3> packed_;  ///< For two strided inputs and a strided output.
};

}  // namespace antiphon
