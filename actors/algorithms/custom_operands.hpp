#pragma once

#include <antiphon/reduce_op.hpp>

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/processor.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace antiphon {

/// The two operands of one step of a custom reduction. They are aligned copies in host memory, so
/// the user's function holds up no link, however long it takes.
class CustomOperands {
 public:
  enum class Phase : std::uint8_t {
    empty,
    loaded,   ///< The executor waits for the function to be run.
    running,  ///< A worker has the operands.
    reduced,  ///< `left` has the result.
  };

  void load(const Processor& processor, Bytes left_operand, Bytes right_operand);

  Phase phase = Phase::empty;
  MutableBytes left;
  MutableBytes right;
  std::optional<Event> copied;  ///< If the operands come from a GPU, they are there after this.
  /// Set when the operation has its outcome, so that a worker does not start the function again.
  std::atomic<bool> is_cancelled = false;

 private:
  [[nodiscard]] MutableBytes memory_for(const Processor& processor, std::size_t bytes);

  Processor::Memory memory_;
  std::vector<Pinned> pinned_;  ///< The last is in use, but a GPU may still be reading the others.
};

}  // namespace antiphon
