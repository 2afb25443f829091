#include "buffers.hpp"
#include "operations.hpp"

#include <array>
#include <numeric>

namespace bench {
namespace {

/// Creates a communicator with `make` and frees it, which corresponds to dropping a group.
template <class Make>
void make_and_free(Make make) {
  MPI_Comm made = MPI_COMM_NULL;
  make(&made);
  MPI_Comm_free(&made);
}

void create_group_of_all(MPI_Comm* made) {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &all);
  MPI_Comm_create_group(MPI_COMM_WORLD, all, 0, made);
  MPI_Group_free(&all);
}

std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(static_cast<std::size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

std::span<const Operation> data_movement() {
  using antiphon::Group;
  static constexpr auto all = std::to_array<Operation>({
      {.name = "broadcast",
       .buffers = Buffers::in_place,
       .expected = [](const Call&, int, std::size_t at) { return input_value(0, 0, at); },
       .antiphon = [](const Call& call,
                      const Group& world) { world.broadcast(call.output, 0).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Bcast(call.out(), call.count, call.mpi_type, 0, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Ibcast, call.out(), call.count, call.mpi_type, 0, MPI_COMM_WORLD);
           }},
      {.name = "all_gather",
       .buffers = Buffers::output_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call&, int block, std::size_t at) { return input_value(block, 0, at); },
       .antiphon = [](const Call& call,
                      const Group& world) { world.all_gather(call.output, call.input).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Allgather(call.in(), call.count, call.mpi_type, call.out(), call.count,
                           call.mpi_type, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Iallgather, call.in(), call.count, call.mpi_type, call.out(),
                            call.count, call.mpi_type, MPI_COMM_WORLD);
           }},
      {.name = "broadcast_coalesced",
       .buffers = Buffers::in_place,
       .expected = [](const Call&, int, std::size_t at) { return input_value(0, 0, at); },
       .antiphon =
           [](const Call& call, const Group& world) {
             world.broadcast_coalesced(pieces_of(call.output, 8), 0).get();
           },
       .mpi_blocking =
           [](const Call& call) {
             for (const antiphon::Buffer& piece : pieces_of(call.output, 8)) {
               MPI_Bcast(piece.data(), static_cast<int>(piece.count()), call.mpi_type, 0,
                         MPI_COMM_WORLD);
             }
           }},
      {.name = "all_gather_coalesced",
       .buffers = Buffers::output_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call&, int block, std::size_t at) { return input_value(block, 0, at); },
       .antiphon =
           [](const Call& call, const Group& world) {
             world
                 .all_gather_coalesced(pieces_of(call.output, 2, call.size),
                                       pieces_of(call.input, 2))
                 .get();
           },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Allgather(call.in(), call.count, call.mpi_type, call.out(), call.count,
                           call.mpi_type, MPI_COMM_WORLD);
           }},
      {.name = "gather",
       .buffers = Buffers::output_blocks,
       .bus_factor = remote_fraction,
       .expected =
           [](const Call& call, int block, std::size_t at) {
             return call.rank == 0 ? input_value(block, 0, at) : Operation::unspecified;
           },
       .antiphon = [](const Call& call,
                      const Group& world) { world.gather(call.output, call.input, 0).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Gather(call.in(), call.count, call.mpi_type, call.out(), call.count, call.mpi_type,
                        0, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Igather, call.in(), call.count, call.mpi_type, call.out(),
                            call.count, call.mpi_type, 0, MPI_COMM_WORLD);
           }},
      {.name = "scatter",
       .buffers = Buffers::input_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call& call, int,
                      std::size_t at) { return input_value(0, call.rank, at); },
       .antiphon = [](const Call& call,
                      const Group& world) { world.scatter(call.output, call.input, 0).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Scatter(call.in(), call.count, call.mpi_type, call.out(), call.count,
                         call.mpi_type, 0, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Iscatter, call.in(), call.count, call.mpi_type, call.out(),
                            call.count, call.mpi_type, 0, MPI_COMM_WORLD);
           }},
      {.name = "all_to_all",
       .buffers = Buffers::both_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call& call, int block,
                      std::size_t at) { return input_value(block, call.rank, at); },
       .antiphon = [](const Call& call,
                      const Group& world) { world.all_to_all(call.output, call.input).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Alltoall(call.in(), call.count, call.mpi_type, call.out(), call.count,
                          call.mpi_type, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Ialltoall, call.in(), call.count, call.mpi_type, call.out(),
                            call.count, call.mpi_type, MPI_COMM_WORLD);
           }},
      {.name = "all_to_all_counts",
       .buffers = Buffers::both_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call& call, int block,
                      std::size_t at) { return input_value(block, call.rank, at); },
       .antiphon =
           [](const Call& call, const Group& world) {
             world.all_to_all({call.output, call.counts}, {call.input, call.counts}).get();
           },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Alltoallv(call.in(), call.counts.data(), call.offsets.data(), call.mpi_type,
                           call.out(), call.counts.data(), call.offsets.data(), call.mpi_type,
                           MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Ialltoallv, call.in(), call.counts.data(), call.offsets.data(),
                            call.mpi_type, call.out(), call.counts.data(), call.offsets.data(),
                            call.mpi_type, MPI_COMM_WORLD);
           }},
      {.name = "barrier",
       .buffers = Buffers::none,
       .antiphon = [](const Call&, const Group& world) { world.barrier().get(); },
       .mpi_blocking = [](const Call&) { MPI_Barrier(MPI_COMM_WORLD); },
       .mpi_nonblocking = [](const Call&) { start_and_wait(MPI_Ibarrier, MPI_COMM_WORLD); }},
      {.name = "split",
       .buffers = Buffers::none,
       .antiphon = [](const Call& call, const Group& world) { world.split(call.rank % 2).get(); },
       .mpi_blocking =
           [](const Call& call) {
             make_and_free(
                 [&](MPI_Comm* made) { MPI_Comm_split(MPI_COMM_WORLD, call.rank % 2, 0, made); });
           }},
      {.name = "subgroup",
       .buffers = Buffers::none,
       .antiphon = [](const Call& call,
                      const Group& world) { world.subgroup(all_ranks(call.size)).get(); },
       .mpi_blocking = [](const Call&) { make_and_free(create_group_of_all); }},
      {.name = "duplicate",
       .buffers = Buffers::none,
       .antiphon = [](const Call&, const Group& world) { world.duplicate().get(); },
       .mpi_blocking =
           [](const Call&) {
             make_and_free([](MPI_Comm* made) { MPI_Comm_dup(MPI_COMM_WORLD, made); });
           },
       .mpi_nonblocking =
           [](const Call&) {
             make_and_free(
                 [](MPI_Comm* made) { start_and_wait(MPI_Comm_idup, MPI_COMM_WORLD, made); });
           }},
  });
  return all;
}

}  // namespace bench
