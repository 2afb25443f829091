#pragma once

#include <antiphon/antiphon.hpp>

#include <mpi.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace bench {

/// This rank's arguments for one call.
struct Call {
  antiphon::Buffer output;
  antiphon::Buffer input;  ///< Equal to `output` if the operation works in place.
  int count;               ///< Elements in the buffer, or in one block.
  MPI_Datatype mpi_type;
  int rank;
  int size;
  int messages;  ///< How many messages a server takes in one call. 1 for other operations.
  /// Equal counts, for the calls that accept uneven blocks.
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

/// An operation, as Antiphon and MPI perform it.
struct Operation {
  /// The expected value of an output whose contents are unspecified.
  static constexpr int unspecified = -1;

  std::string_view name;
  Buffers buffers;
  /// A round trip is timed on the lower rank of each pair, and its bytes count twice.
  bool is_round_trip = false;
  /// A server takes many small messages in a call. It is timed on the lower rank, per message.
  bool is_server = false;
  /// The ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines them.
  double (*bus_factor)(int size) = [](int /*size*/) { return 1.0; };
  int (*expected)(const Call& call, int block, std::size_t position) = nullptr;

  void (*antiphon)(const Call&, const antiphon::Group&);
  void (*mpi_blocking)(const Call&);
  /// Null if MPI has no non-blocking form.
  void (*mpi_nonblocking)(const Call&) = nullptr;

  /// Whether ranks 0 and 1, 2 and 3, and so on, perform it in pairs.
  [[nodiscard]] bool is_between_pairs() const noexcept { return is_round_trip || is_server; }
};

/// The fraction of a rank's blocks that go to other ranks.
inline double remote_fraction(int size) { return (size - 1.0) / size; }

/// Calls one of MPI's non-blocking functions, and waits.
template <class Start, class... Arguments>
void start_and_wait(Start start, Arguments... arguments) {
  MPI_Request request = MPI_REQUEST_NULL;
  start(arguments..., &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
}

std::span<const Operation> reductions();
std::span<const Operation> data_movement();
std::span<const Operation> messages();

/// The operations of all three lists.
const std::vector<Operation>& operations();

}  // namespace bench
