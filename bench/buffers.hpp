#pragma once

#include <antiphon/antiphon.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace bench {

/// Values that repeat with a prime period, so that a buffer of any size can be rewritten and
/// checked at the speed of memory, and a piece that lands in the wrong place is noticed.
class Pattern {
 public:
  static constexpr std::size_t period = 251;

  /// `value(position)` must be a small whole number. `type` is one that `antiphon-bench` offers.
  Pattern(antiphon::DataType type, const std::function<int(std::size_t)>& value);

  /// Each call uses a different `phase`, so that an earlier call's result cannot pass the check.
  void write(std::span<std::byte> buffer, std::size_t phase) const;
  [[nodiscard]] bool matches(std::span<const std::byte> buffer, std::size_t phase) const;

 private:
  [[nodiscard]] std::span<const std::byte> one_period(std::size_t phase) const;

  std::vector<std::byte> two_periods_;
};

/// The input of `rank` to an operation.
int input_value(int rank, int block, std::size_t position);
/// The sum of the inputs of the first `ranks` ranks.
int sum_of_inputs(int ranks, int block, std::size_t position);

/// `data` as a list of `pieces` buffers, each with a part of every one of its `blocks`.
std::vector<antiphon::Buffer> pieces_of(const antiphon::Buffer& data, std::size_t pieces,
                                        int blocks = 1);

/// A buffer of the benchmark, from the heap or from `Runtime::allocate`.
class BenchBuffer {
 public:
  /// The buffer starts `offset` elements into its allocation, which is from the heap if `allocator`
  /// is null.
  BenchBuffer(antiphon::DataType type, std::size_t count, std::size_t offset,
              const antiphon::Runtime* allocator);

  [[nodiscard]] const antiphon::Buffer& buffer() const noexcept { return buffer_; }

 private:
  std::vector<std::byte> heap_;
  antiphon::Allocation<std::byte> shared_;
  antiphon::Buffer buffer_;
};

}  // namespace bench
