#pragma once

#include <antiphon/antiphon.hpp>

#include "operations.hpp"

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace bench {

struct MeasureOptions {
  antiphon::DataType type = antiphon::DataType::f32;
  /// Null to measure MPI alone.
  const antiphon::Runtime* runtime = nullptr;
  /// The group of Antiphon's calls, which has all ranks.
  std::optional<antiphon::Group> group;
  bool with_blocking_mpi = true;
  bool with_nonblocking_mpi = true;
  /// Whether Antiphon's buffers come from `Runtime::allocate`. MPI's are always from the heap.
  bool shared_buffers = false;
  /// How many elements into its allocation each buffer starts.
  std::size_t offset = 0;
  /// In bytes, for the scenarios that take sizes.
  std::span<const std::size_t> sizes;
  /// About how long each implementation runs for each row.
  std::chrono::duration<double> duration{0.3};
};

/// Median times of one operation at one size, in microseconds.
struct Row {
  std::string operation;
  std::size_t bytes = 0;
  std::size_t count = 0;
  std::optional<double> antiphon;
  std::optional<double> mpi_blocking;
  std::optional<double> mpi_nonblocking;
  /// Calls, on any rank, whose result was not the expected one.
  long wrong = 0;
};

/// One way to perform an operation.
struct Contender {
  std::function<void(const Call&)> perform;
  std::optional<double>* microseconds = nullptr;  ///< Gets the median time.
  /// Its buffers come from this runtime's `allocate`, or else from the heap.
  const antiphon::Runtime* allocator = nullptr;
  /// If set, an operation in place uses this buffer instead.
  const antiphon::Buffer* buffer = nullptr;
};

// Every rank calls these two, and gets the same answer.

/// Times the contenders, which take turns. Returns how many of their results were wrong.
long time_in_turns(const Operation& operation, std::size_t bytes,
                   const MeasureOptions& measure_options, std::span<const Contender> contenders);
/// Times Antiphon beside MPI.
Row measure(const Operation& operation, std::size_t bytes, const MeasureOptions& measure_options);

/// The largest share of a core, in percent, that a rank uses while waiting `duration` for rank 0.
double measure_waiting(const antiphon::Group& world, std::chrono::duration<double> duration);

}  // namespace bench
