#include "buffers.hpp"
#include "operations.hpp"

#include <algorithm>
#include <array>
#include <functional>

namespace bench {
namespace {

int sum_of_all(const Call& call, int block, std::size_t position) {
  return sum_of_inputs(call.size, block, position);
}
double all_reduce_bus_factor(int size) { return 2 * remote_fraction(size); }

/// Addition as a user-defined reduction, which in MPI is made by `MPI_Op_create`.
template <class T>
struct Addition {
  static void run(const Call& call, const antiphon::Group* world) {
    if (world != nullptr) {
      static const auto op = antiphon::ReduceOp::custom<T>(std::plus());
      world->all_reduce(call.output, op).get();
      return;
    }
    static MPI_Op op = MPI_OP_NULL;
    if (op == MPI_OP_NULL) {
      // NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature
      const auto combine = [](void* left, void* right, int* count, MPI_Datatype*) {
        const std::span sums(static_cast<T*>(right), static_cast<std::size_t>(*count));
        std::transform(sums.begin(), sums.end(), static_cast<const T*>(left), sums.begin(),
                       std::plus());
      };
      MPI_Op_create(combine, /*commute=*/0, &op);
    }
    MPI_Allreduce(MPI_IN_PLACE, call.out(), call.count, call.mpi_type, op, MPI_COMM_WORLD);
  }
};

/// Uses MPI if `world` is null.
void custom_all_reduce(const Call& call, const antiphon::Group* world) {
  switch (call.output.type().data_type()) {
    case antiphon::DataType::f32: return Addition<float>::run(call, world);
    case antiphon::DataType::f64: return Addition<double>::run(call, world);
    default: return Addition<int>::run(call, world);
  }
}

}  // namespace

std::span<const Operation> reductions() {
  using antiphon::Group;
  static constexpr auto all = std::to_array<Operation>({
      {.name = "all_reduce",
       .buffers = Buffers::in_place,
       .bus_factor = all_reduce_bus_factor,
       .expected = sum_of_all,
       .antiphon = [](const Call& call,
                      const Group& world) { world.all_reduce(call.output).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Allreduce(MPI_IN_PLACE, call.out(), call.count, call.mpi_type, MPI_SUM,
                           MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Iallreduce, MPI_IN_PLACE, call.out(), call.count, call.mpi_type,
                            MPI_SUM, MPI_COMM_WORLD);
           }},
      {.name = "all_reduce_coalesced",
       .buffers = Buffers::in_place,
       .bus_factor = all_reduce_bus_factor,
       .expected = sum_of_all,
       .antiphon =
           [](const Call& call, const Group& world) {
             world.all_reduce_coalesced(pieces_of(call.output, 8)).get();
           },
       .mpi_blocking =
           [](const Call& call) {
             for (const antiphon::Buffer& piece : pieces_of(call.output, 8)) {
               MPI_Allreduce(MPI_IN_PLACE, piece.data(), static_cast<int>(piece.count()),
                             call.mpi_type, MPI_SUM, MPI_COMM_WORLD);
             }
           }},
      {.name = "all_reduce_custom",
       .buffers = Buffers::in_place,
       .bus_factor = all_reduce_bus_factor,
       .expected = sum_of_all,
       .antiphon = [](const Call& call, const Group& world) { custom_all_reduce(call, &world); },
       .mpi_blocking = [](const Call& call) { custom_all_reduce(call, nullptr); }},
      {.name = "reduce",
       .buffers = Buffers::apart,
       .expected =
           [](const Call& call, int, std::size_t at) {
             return call.rank == 0 ? sum_of_all(call, 0, at) : Operation::unspecified;
           },
       .antiphon = [](const Call& call,
                      const Group& world) { world.reduce(call.output, call.input, 0).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Reduce(call.in(), call.out(), call.count, call.mpi_type, MPI_SUM, 0,
                        MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Ireduce, call.in(), call.out(), call.count, call.mpi_type, MPI_SUM,
                            0, MPI_COMM_WORLD);
           }},
      {.name = "reduce_scatter",
       .buffers = Buffers::input_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call& call, int,
                      std::size_t at) { return sum_of_all(call, call.rank, at); },
       .antiphon = [](const Call& call,
                      const Group& world) { world.reduce_scatter(call.output, call.input).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Reduce_scatter_block(call.in(), call.out(), call.count, call.mpi_type, MPI_SUM,
                                      MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Ireduce_scatter_block, call.in(), call.out(), call.count,
                            call.mpi_type, MPI_SUM, MPI_COMM_WORLD);
           }},
      {.name = "reduce_coalesced",
       .buffers = Buffers::in_place,
       .expected =
           [](const Call& call, int, std::size_t at) {
             return call.rank == 0 ? sum_of_all(call, 0, at) : input_value(call.rank, 0, at);
           },
       .antiphon =
           [](const Call& call, const Group& world) {
             world.reduce_coalesced(pieces_of(call.output, 8), 0).get();
           },
       .mpi_blocking =
           [](const Call& call) {
             for (const antiphon::Buffer& piece : pieces_of(call.output, 8)) {
               MPI_Reduce(call.rank == 0 ? MPI_IN_PLACE : piece.data(),
                          call.rank == 0 ? piece.data() : nullptr, static_cast<int>(piece.count()),
                          call.mpi_type, MPI_SUM, 0, MPI_COMM_WORLD);
             }
           }},
      {.name = "reduce_scatter_coalesced",
       .buffers = Buffers::input_blocks,
       .bus_factor = remote_fraction,
       .expected = [](const Call& call, int,
                      std::size_t at) { return sum_of_all(call, call.rank, at); },
       .antiphon =
           [](const Call& call, const Group& world) {
             world
                 .reduce_scatter_coalesced(pieces_of(call.output, 2),
                                           pieces_of(call.input, 2, call.size))
                 .get();
           },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Reduce_scatter_block(call.in(), call.out(), call.count, call.mpi_type, MPI_SUM,
                                      MPI_COMM_WORLD);
           }},
      {.name = "scan",
       .buffers = Buffers::apart,
       .expected = [](const Call& call, int,
                      std::size_t at) { return sum_of_inputs(call.rank + 1, 0, at); },
       .antiphon = [](const Call& call,
                      const Group& world) { world.scan(call.output, call.input).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Scan(call.in(), call.out(), call.count, call.mpi_type, MPI_SUM, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Iscan, call.in(), call.out(), call.count, call.mpi_type, MPI_SUM,
                            MPI_COMM_WORLD);
           }},
      {.name = "exclusive_scan",
       .buffers = Buffers::apart,
       .expected =
           [](const Call& call, int, std::size_t at) {
             return call.rank > 0 ? sum_of_inputs(call.rank, 0, at) : Operation::unspecified;
           },
       .antiphon = [](const Call& call,
                      const Group& world) { world.exclusive_scan(call.output, call.input).get(); },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Exscan(call.in(), call.out(), call.count, call.mpi_type, MPI_SUM, MPI_COMM_WORLD);
           },
       .mpi_nonblocking =
           [](const Call& call) {
             start_and_wait(MPI_Iexscan, call.in(), call.out(), call.count, call.mpi_type, MPI_SUM,
                            MPI_COMM_WORLD);
           }},
  });
  return all;
}

}  // namespace bench
