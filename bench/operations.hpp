#pragma once

#include <antiphon/antiphon.hpp>

#include <mpi.h>

#include <span>
#include <string_view>

namespace bench {

/// This rank's part in one call.
struct Call {
  antiphon::Buffer data;
  MPI_Datatype mpi_type;
  int rank;
  int size;
};

/// An operation as each contender performs it. All work in place.
struct Operation {
  std::string_view name;
  bool has_data;
  /// Its time is the lower rank's of a pair, not the slowest rank's.
  bool is_round_trip;
  /// The bytes that count for the algorithm bandwidth, and the share of those that counts for the
  /// bus bandwidth, as nccl-tests has it.
  double bytes_factor;
  double (*bus_factor)(int size);
  /// What `rank` must hold afterwards.
  int (*expected)(int rank, int size, std::size_t position);

  void (*antiphon)(const Call&, const antiphon::Group&);
  void (*mpi_blocking)(const Call&);
  void (*mpi_nonblocking)(const Call&);
};

std::span<const Operation> operations();

}  // namespace bench
