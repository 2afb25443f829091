#pragma once

#include <antiphon/reduce_op.hpp>

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/processor.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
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

  /// Gets the memory for operands of `bytes` each. Returns false if a GPU's thread must allocate it
  /// first.
  [[nodiscard]] bool reserve(const Processor& processor, std::size_t bytes);
  void load(const Processor& processor, Bytes left_operand, Bytes right_operand);
  /// Blocks until operands that come from a GPU are there.
  void wait_until_loaded() const;

  Phase phase = Phase::empty;
  MutableBytes left;
  MutableBytes right;
  /// Set when the operation has its outcome, so that a worker does not start the function again.
  std::atomic<bool> is_cancelled = false;

 private:
  MutableBytes reserved_;
  Processor::Memory memory_;
  std::vector<Pinned> pinned_;  ///< The last is in use, but a GPU may still be reading the others.
  std::shared_ptr<DeferredStream> stream_;  ///< Null on the host.
  std::uint64_t loaded_marker_ = 0;
};

}  // namespace antiphon
