#pragma once

#include <antiphon/antiphon.hpp>

#include <mpi.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace bench {

/// This rank's part in one call.
struct Call {
  antiphon::Buffer output;
  antiphon::Buffer input;  ///< The same, if the operation works in place.
  int count;               ///< Of the buffer, or of one block.
  MPI_Datatype mpi_type;
  int rank;
  int size;
  /// Of equal blocks, for the calls that take uneven ones.
  std::vector<int> counts;
  std::vector<int> offsets;

  [[nodiscard]] void* out() const noexcept { return output.data(); }
  [[nodiscard]] void* in() const noexcept { return input.data(); }
};

/// Which buffers an operation has, and which of them have a block for each rank.
enum class Buffers : std::uint8_t {
  none,
  in_place,
  apart,
  output_blocks,
  input_blocks,
  both_blocks
};

/// An operation as each contender performs it.
struct Operation {
  /// What a block must hold afterwards, on a rank whose output has no meaning.
  static constexpr int anything = -1;

  std::string_view name;
  Buffers buffers;
  /// Its time is the lower rank's of a pair, and its bytes count twice.
  bool is_round_trip = false;
  /// The share of the algorithm bandwidth that is the bus bandwidth, as nccl-tests has it.
  double (*bus_factor)(int size) = [](int /*size*/) { return 1.0; };
  int (*expected)(const Call& call, int block, std::size_t position) = nullptr;

  void (*antiphon)(const Call&, const antiphon::Group&);
  void (*mpi_blocking)(const Call&);
  /// Null if MPI has none.
  void (*mpi_nonblocking)(const Call&) = nullptr;
};

/// The share of a rank's blocks that are for others.
inline double others_share(int size) { return (size - 1.0) / size; }

/// Calls one of MPI's non-blocking functions, and waits.
template <class Start, class... Arguments>
void start_and_wait(Start start, Arguments... arguments) {
  MPI_Request request = MPI_REQUEST_NULL;
  start(arguments..., &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
}

std::span<const Operation> reductions();
std::span<const Operation> movements();
std::span<const Operation> messages();

/// All of those.
const std::vector<Operation>& operations();

}  // namespace bench
